// A timeline: which stretch of time is in view, and the parts that show it.

const AXIS_HEIGHT = 24; // px
const MARGIN = 0.01; // of the view, on each side of it
const CLEARANCE = 8; // px around a slice that is scrolled into sight
const NARROWEST = 100; // ns
const MIN_WORK_SHARE = 0.5; // of the first view; host events far from the GPU's work are left to "Show all"

const withMargins = (start, end) => ({ start: start - MARGIN * (end - start), end: end + MARGIN * (end - start) });

class Timeline {
  /** `changed` is called after each redraw. */
  constructor(root, scene, changed) {
    Object.assign(this, { root, scene, changed, brushes: new Brushes(), pending: false });
    this.plot = root.querySelector(".plot");
    this.axis = element("canvas", "axis");
    this.axis.style.height = `${AXIS_HEIGHT}px`;
    this.cursor = Object.assign(element("div", "cursor"), { hidden: true });
    this.tip = Object.assign(element("div", "tip"), { hidden: true });
    this.marker = element("div", "marker");
    this.panels = scene.groups.map((group) => new Panel(group, this));
    this.places = this.panels.flatMap((panel) => panel.places());
    this.strips = this.places.filter(({ lane }) => lane.kind === "steps").map((place) => new StepStrip(this, place));
    [this.inspector, this.selection, this.links] = [new Inspector(this), new Selection(this), new Links(this)];
    this.search = new Search(this, root);
    this.ruler = holding("div", "ruler", ...this.strips.map((strip) => strip.element), this.axis);
    this.plot.replaceChildren(
      this.ruler,
      ...this.panels.map((panel) => panel.element),
      this.links.element,
      this.marker,
      this.cursor,
      this.tip,
    );
    const rows = this.places.map(({ row }) => row);
    this.whole = withMargins(
      Math.min(0, ...rows.map((row) => row.start[0])),
      Math.max(scene.span, ...rows.map((row) => row.end.at(-1))),
    );
    this.opening =
      scene.span >= MIN_WORK_SHARE * (this.whole.end - this.whole.start) ? this.whole : withMargins(0, scene.span);
    this.charts = this.panels.flatMap((panel) => panel.charts(this.whole));
    this.selectable = [...this.places, ...this.charts];
    this.showStretch(this.opening);
    this.fit(); // at once, for a frame out of sight gets no animation frames, and may still be printed
    connectControls(this);
    new ResizeObserver(() => this.plot.clientWidth === this.gutter + this.width || this.fit()).observe(this.plot);
  }

  /** Asking the browser for a size makes it lay the page out, so it is asked only when the plot has been resized. */
  fit() {
    const { clientWidth } = this.plot;
    this.gutter = clientWidth < 640 ? 104 : 150;
    this.width = clientWidth - this.gutter;
    this.plot.style.setProperty("--gutter", `${this.gutter}px`);
    this.draw();
  }

  /** ns to a pixel. */
  get step() {
    return (this.to - this.from) / this.width;
  }

  get highlight() {
    const { launched } = this.selection;
    return launched?.rows.size ? launched : this.search.highlight;
  }

  /** The strip of the selected step, or else the first. */
  get strip() {
    return this.strips.find(({ place }) => place.row === this.selection.stretch?.step?.row) ?? this.strips[0];
  }

  timeAt(event) {
    return this.from + (event.clientX - this.plot.getBoundingClientRect().left - this.gutter) * this.step;
  }

  limited(length) {
    return Math.min(Math.max(length, NARROWEST), this.whole.end - this.whole.start);
  }

  show(from, length) {
    this.from = clamp(from, this.whole.start, this.whole.end - this.limited(length));
    this.to = this.from + this.limited(length);
    this.tip.hidden = true;
    this.redraw();
  }

  showStretch({ start, end }) {
    this.show(start, end - start);
  }

  clear() {
    this.selection.clear();
    this.search.find("");
    this.tip.hidden = true;
  }

  showAll() {
    this.clear();
    this.showStretch(this.whole);
  }

  pan(time) {
    this.show(this.from + time, this.to - this.from);
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    const length = this.limited((this.to - this.from) * factor);
    this.show(around - ((around - this.from) * length) / (this.to - this.from), length);
  }

  /** With `context` times the stretch's length on each side. */
  zoomTo({ start, end }, context = 0.3) {
    const length = this.limited((end - start) * (1 + 2 * context));
    this.show((start + end - length) / 2, length);
  }

  keepInView({ start, end }) {
    if (end < this.from || start > this.to) this.pan((start + end - this.from - this.to) / 2);
  }

  /** Selects what a card or a table's row leads to: the kernel, gap or step that lies exactly there, or else the range. */
  reveal(start, end, panel = null) {
    panel?.fold(false);
    const exact = this.places
      .filter((place) => place.panel === panel)
      .map((place) => ({ ...place, index: place.row.near((start + end) / 2, 0) }))
      .find(({ row, index }) => row.start[index] === start && row.end[index] === end);
    if (exact) this.selection.pick(exact);
    else this.selection.measure(start, end);
    this.zoomTo({ start, end });
  }

  /** Scrolls the page until a panel, or else the first, is in sight, with as much of the timeline as there is room for. */
  scrollTo(panel = this.panels[0]) {
    this.root.scrollIntoView({ block: "nearest" });
    this.scrollToPart(panel.element);
    if (this.selection.slice?.panel === panel) this.scrollToSlice(this.selection.slice);
  }

  scrollToPart(part) {
    const { top, height } = part.getBoundingClientRect();
    this.scrollToReach({ top: top - this.plot.getBoundingClientRect().top, height });
  }

  scrollToSlice(slice) {
    const reach = slice.panel.reachOf(slice);
    if (reach) this.scrollToReach(reach);
  }

  /** Scrolls only as far as it takes to show this part of the plot between the axis and the inspector.
   *  It is a marker that is brought into view, since only that also scrolls a notebook around this frame. */
  scrollToReach({ top, height }) {
    const [above, below] = [this.ruler, this.inspector.element].map((cover) => cover.offsetHeight + CLEARANCE);
    const needed = Math.min(above + height + below, sight.most);
    Object.assign(this.marker.style, { top: `${top - above}px`, height: `${needed}px` });
    this.marker.scrollIntoView({ block: "nearest" });
    this.marker.style.height = 0; // or it would lengthen the page once the lanes fold
  }

  /** What the address keeps. Whatever is as the page opened is left out. */
  state() {
    const moved = Math.abs(this.from - this.opening.start) >= 1 || Math.abs(this.to - this.opening.end) >= 1;
    const view = moved && `${Math.round(this.from)},${Math.round(this.to)}`;
    const numbers = (list, wanted) => list.flatMap((each, number) => (wanted(each) ? number : [])).join();
    const fold = numbers(this.panels, ({ group, foldedAtFirst }) => group.folded !== foldedAtFirst);
    const levels = numbers(this.deepLanes, ({ lane }) => lane.opened);
    return { view, find: this.search.text, ...this.selection.state(), fold, levels };
  }

  get deepLanes() {
    return this.panels.flatMap((panel) => [...panel.openers.keys()].map((lane) => ({ panel, lane })));
  }

  restore(state) {
    const lists = (key, number) => (state[key] ?? "").split(",").includes(String(number));
    this.panels.forEach((panel, number) => panel.fold(panel.foldedAtFirst !== lists("fold", number)));
    this.deepLanes.forEach(({ panel, lane }, number) => panel.open(lane, lists("levels", number)));
    this.search.find(state.find ?? "");
    this.selection.restore(state);
    this.showStretch(stretchIn(state.view) ?? this.opening);
    if (!Object.values(this.state()).some(Boolean)) return;
    this.root.scrollIntoView();
    if (this.selection.slice) this.scrollToSlice(this.selection.slice);
  }

  recolour() {
    this.brushes = new Brushes();
    this.redraw();
  }

  redraw() {
    if (!this.pending) requestAnimationFrame(() => this.pending && this.draw());
    this.pending = true;
  }

  draw() {
    this.pending = false;
    if (this.width <= 0) return; // inside a closed section
    new Painter(this.axis, AXIS_HEIGHT, this).axis(this.selection.spotlight);
    for (const part of [...this.panels, ...this.strips, this.links]) part.draw();
    Object.assign(this.root.dataset, { from: this.from, to: this.to });
    this.changed();
  }
}
