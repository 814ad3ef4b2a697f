// A timeline: which stretch of time is in view, and the panels that show it.

const AXIS_HEIGHT = 24; // px
const MARGIN = 0.01; // of the span, on each side of the first view
const NARROWEST = 100; // ns

class Timeline {
  constructor(root, scene) {
    Object.assign(this, { root, scene, brushes: new Brushes(), spotlight: null, pending: false });
    this.plot = root.querySelector(".plot");
    this.axis = element("canvas", "axis");
    this.axis.style.height = `${AXIS_HEIGHT}px`;
    this.cursor = Object.assign(element("div", "cursor"), { hidden: true });
    this.tip = Object.assign(element("div", "tip"), { hidden: true });
    this.panels = scene.groups.map((group) => new Panel(group, this));
    this.plot.replaceChildren(this.axis, ...this.panels.map((panel) => panel.element), this.cursor, this.tip);
    this.search = new Search(this, root);
    const rows = scene.groups.flatMap((group) => group.lanes).flatMap((lane) => lane.rows);
    this.earliest = Math.min(0, ...rows.map((row) => row.start[0])) - MARGIN * scene.span;
    this.latest = Math.max(scene.span, ...rows.map((row) => row.end.at(-1))) + MARGIN * scene.span;
    this.home();
    this.draw(); // at once, for a frame out of sight gets no animation frames, and may still be printed
    connectControls(this, root, this.plot);
    new ResizeObserver(() => this.drawnWidth === this.width || this.draw()).observe(this.plot);
  }

  get gutter() {
    return this.plot.clientWidth < 640 ? 104 : 150;
  }

  get width() {
    return this.plot.clientWidth - this.gutter;
  }

  /** ns to a pixel. */
  get step() {
    return (this.to - this.from) / this.width;
  }

  timeAt(event) {
    return this.from + (event.clientX - this.plot.getBoundingClientRect().left - this.gutter) * this.step;
  }

  limited(length) {
    return Math.min(Math.max(length, NARROWEST), this.latest - this.earliest);
  }

  show(from, length) {
    this.from = clamp(from, this.earliest, this.latest - this.limited(length));
    this.to = this.from + this.limited(length);
    this.tip.hidden = true;
    this.redraw();
  }

  home() {
    this.spotlight = null;
    this.show(-MARGIN * this.scene.span, (1 + 2 * MARGIN) * this.scene.span);
  }

  pan(time) {
    this.show(this.from + time, this.to - this.from);
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    const length = this.limited((this.to - this.from) * factor);
    if (factor > 1 && length >= this.scene.span) this.spotlight = null;
    this.show(around - ((around - this.from) * length) / (this.to - this.from), length);
  }

  /** Zooms to a stretch, with `context` times its length on each side, and unfolds the group that it is in. */
  reveal(start, end, group = null, context = 0.3) {
    this.panels.find((panel) => panel.group === group)?.fold(false);
    const length = this.limited((end - start) * (1 + 2 * context));
    this.spotlight = { start, end };
    this.show((start + end - length) / 2, length);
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
    this.drawnWidth = this.width;
    if (this.width <= 0) return; // inside a closed section
    new Painter(this.axis, AXIS_HEIGHT, this).axis();
    for (const panel of this.panels) panel.draw();
    Object.assign(this.root.dataset, { from: this.from, to: this.to });
  }
}
