// One GPU, or the host: a heading that folds it, and a canvas of lanes.

const ROW_HEIGHTS = { work: 30, slices: 16 }; // px
const LANE_HEIGHTS = { shares: 28, chart: 60 };
const LANE_GAPS = { chart: 14 };

class Panel {
  constructor(group, timeline) {
    Object.assign(this, { group, timeline });
    this.heading = element("button", "fold", group.title);
    this.heading.addEventListener("click", () => this.fold(!group.folded));
    this.canvas = element("canvas", "lanes");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `${group.title}: ${group.lanes.map((lane) => lane.title).join(", ")}`);
    this.element = element("div", "panel");
    this.element.append(this.heading, this.canvas);
    this.fold(group.folded);
  }

  fold(folded) {
    const { group } = this;
    group.folded = folded;
    this.lanes = folded ? group.lanes.filter((lane) => lane.kind === "shares") : group.lanes;
    this.bands = folded ? [] : group.bands;
    let bottom = 0;
    for (const lane of this.lanes) {
      lane.top = bottom + (LANE_GAPS[lane.kind] ?? (bottom && 5));
      lane.height = folded ? 18 : LANE_HEIGHTS[lane.kind] ?? ROW_HEIGHTS[lane.kind] * lane.rows.length;
      if (group.lanes[0].kind === "chart") lane.height *= 2; // charts alone, as of a timer, have the room
      bottom = lane.top + lane.height;
    }
    this.height = bottom && bottom + 6;
    this.canvas.style.height = `${this.height}px`;
    this.heading.setAttribute("aria-expanded", !folded);
    this.timeline.redraw();
  }

  /** From the top of a band's first lane to the bottom of its last. */
  reach({ first, last }) {
    const top = this.lanes[first].top;
    return [top, this.lanes[last].top + this.lanes[last].height - top - 1];
  }

  draw() {
    if (!this.height) return;
    const painter = new Painter(this.canvas, this.height, this.timeline);
    painter.grid();
    for (const band of this.bands) paintRow(painter, band.row, ...this.reach(band), { faint: band.faint });
    for (const lane of this.lanes) paintLane(painter, lane);
    if (this.timeline.spotlight) painter.spotlight(this.timeline.spotlight);
  }

  /** What is drawn at `time` and `y`: a lane, and in it perhaps a slice. */
  at(time, y, step) {
    const lane = this.lanes.find(({ top, height }) => y >= top && y < top + height);
    if (!lane || lane.kind === "chart") return { lane };
    const level = Math.floor(((y - lane.top) / lane.height) * lane.rows.length);
    const behind = this.bands.filter(({ first, last }) => this.lanes.slice(first, last + 1).includes(lane));
    const tries = lane.kind === "shares" ? lane.rows.map((row) => [row, 0]) : [[lane.rows[level], 2 * step]];
    for (const [row, reach] of [...tries, ...behind.map((band) => [band.row, 0])]) {
      const index = row.near(time, reach);
      if (index >= 0) return { lane, row, index };
    }
    return { lane };
  }
}
