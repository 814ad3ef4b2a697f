// One GPU, or the host: a heading that folds it, and a canvas of lanes.

const ROW_HEIGHTS = { work: 32, slices: 16, calls: 16 }; // px
const LANE_HEIGHTS = { shares: 28, chart: 60 };
const LANE_GAPS = { chart: 16 };

class Panel {
  constructor(group, timeline) {
    Object.assign(this, { group, timeline, foldedAtFirst: group.folded });
    this.heading = button(group.title, () => this.fold(!group.folded), "fold");
    this.canvas = element("canvas", "lanes");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `${group.title}: ${group.lanes.map((lane) => lane.title).join(", ")}`);
    const deep = group.lanes.filter(({ shown }) => shown);
    this.openers = new Map(deep.map((lane) => [lane, button("", () => this.open(lane, !lane.opened), "levels link")]));
    this.body = holding("div", "panel-body", this.canvas, ...this.openers.values());
    this.element = holding("div", "panel", this.heading, this.body);
    this.layOut();
  }

  /** Each row of slices, with what it belongs to. A band counts as part of the first lane that it lies behind. */
  places() {
    const { lanes, bands } = this.group;
    const rows = lanes.flatMap((lane) => lane.rows.map((row) => ({ panel: this, lane, row })));
    return [
      ...rows,
      ...bands
        .filter(({ faint }) => !faint)
        .map((band) => ({ panel: this, lane: lanes[band.first], row: band.row, band })),
    ];
  }

  /** As `places`, for the readings of each chart. They can be selected, and are not searched. */
  charts(stretch) {
    const charts = this.group.lanes.filter(({ kind }) => kind === "chart");
    return charts
      .map((lane) => ({ panel: this, lane, row: readingsOf(lane, stretch) }))
      .filter(({ row }) => row.length);
  }

  fold(folded) {
    this.group.folded = folded;
    this.layOut();
  }

  /** A deeply nested lane shows only some of its levels until it is opened. */
  open(lane, opened) {
    lane.opened = opened;
    this.layOut();
  }

  uncover(lane, row) {
    if (this.group.folded) this.fold(false);
    if (lane.rows.includes(row) && !lane.drawn.includes(row)) this.open(lane, true);
  }

  layOut() {
    const { folded, lanes, bands } = this.group;
    this.lanes = lanes.filter(({ kind }) => (folded ? kind === "shares" : kind !== "steps"));
    this.bands = folded ? [] : bands;
    let bottom = 0;
    for (const lane of this.lanes) {
      lane.drawn = lane.shown && !lane.opened ? lane.rows.slice(...lane.shown) : lane.rows;
      lane.top = bottom + (LANE_GAPS[lane.kind] ?? (bottom && 5));
      lane.height = folded ? 18 : (LANE_HEIGHTS[lane.kind] ?? ROW_HEIGHTS[lane.kind] * lane.drawn.length);
      if (lanes[0].kind === "chart") lane.height *= 2; // charts alone, as of a timer, have the room
      bottom = lane.top + lane.height;
    }
    for (const [lane, opener] of this.openers) {
      const hidden = lane.rows.length - (lane.shown[1] - lane.shown[0]);
      Object.assign(opener, { hidden: folded, textContent: `${lane.opened ? "−" : "+"}${hidden}` });
      opener.title =
        opener.ariaLabel = `${lane.title}: ${lane.opened ? "hide" : "show"} ${counted(hidden, "more level")}`;
      opener.style.top = `${lane.top}px`;
    }
    this.height = bottom && bottom + 6;
    this.canvas.style.height = `${this.height}px`;
    this.heading.setAttribute("aria-expanded", !folded);
    this.timeline.redraw();
  }

  /** From the top of a band's first lane to the bottom of its last. */
  reach({ first, last }) {
    const { lanes } = this.group;
    return [lanes[first].top, lanes[last].top + lanes[last].height - lanes[first].top - 1];
  }

  /** Where a place's row is drawn, from the top of the plot; null while it is folded away. */
  reachOf({ lane, row, band }) {
    const fillsLane = ["shares", "chart"].includes(lane.kind);
    const level = fillsLane || band ? 0 : lane.drawn?.indexOf(row);
    if (!this.lanes.includes(lane) || level < 0) return null;
    const each = fillsLane ? lane.height : lane.height / lane.drawn.length;
    const [top, height] = band ? this.reach(band) : [lane.top + level * each, each - 1];
    return { top: this.body.offsetTop + top, height };
  }

  draw() {
    if (!this.height) return;
    const painter = new Painter(this.canvas, this.height, this.timeline);
    painter.grid();
    for (const band of this.bands) paintRow(painter, band.row, ...this.reach(band), { faint: band.faint });
    for (const lane of this.lanes) paintLane(painter, lane);
    const { selection } = this.timeline;
    if (selection.spotlight && selection.covers(this)) painter.spotlight(selection.spotlight);
  }

  /** What is drawn at `time` and `y`: a lane, and in it perhaps a slice. A slice may be `slack` ns away. */
  at(time, y, slack) {
    const lane = this.lanes.find(({ top, height }) => y >= top && y < top + height);
    if (!lane || lane.kind === "chart") return { lane };
    const level = Math.floor(((y - lane.top) / lane.height) * lane.drawn.length);
    const number = this.group.lanes.indexOf(lane);
    const behind = this.bands.filter(({ first, last }) => first <= number && number <= last);
    const tries = lane.kind === "shares" ? lane.rows.map((row) => [{ row }, 0]) : [[{ row: lane.drawn[level] }, slack]];
    for (const [place, reach] of [...tries, ...behind.map((band) => [{ row: band.row, band }, 0])]) {
      const index = place.row.near(time, reach);
      if (index >= 0) return { panel: this, lane, ...place, index };
    }
    return { lane };
  }

  /** As `at`, for a click: whitespace in a stream stands for the gap that it is, and a chart for its nearest reading. */
  pickAt(time, y, slack) {
    const hit = this.at(time, y, slack);
    const chart = this.timeline.charts.find(({ lane }) => lane === hit.lane);
    if (chart) return { ...chart, index: chart.row.near(time, Infinity) };
    return hit.row || hit.lane?.kind !== "work" ? hit : this.at(time, this.lanes[0].top, 0);
  }
}
