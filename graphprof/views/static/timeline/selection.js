// What the reader has picked: one slice, one step, one reading of a chart, or a range of time.

class Selection {
  constructor(timeline) {
    this.timeline = timeline;
    Object.assign(this, { slice: null, stretch: null, launched: null, origins: [] });
  }

  clear() {
    this.set(null, null);
  }

  /** `slice` is a place and an index into its row. */
  pick(slice) {
    const { panel, lane, row, index } = slice;
    if (lane.kind === "steps") return this.set(null, { start: row.start[index], end: row.end[index], step: slice });
    if (lane.kind !== "shares") panel.uncover(lane, row);
    for (const origin of this.originsOf(slice)) origin.panel.uncover(origin.lane, origin.row);
    this.set(slice, { start: row.start[index], end: row.end[index] });
    this.timeline.scrollToSlice(slice);
  }

  measure(start, end) {
    this.set(null, start < end ? { start: Math.round(start), end: Math.round(end) } : null);
  }

  set(slice, stretch) {
    Object.assign(this, { slice, stretch, crossing: null });
    this.origins = slice ? this.originsOf(slice) : [];
    this.launched = slice && slice.lane.thread !== null ? this.launchedIn(slice) : null;
    this.timeline.inspector.show(this);
    this.timeline.redraw();
  }

  /** A range, a gap or a region is about all that happened during it, so the time around it is veiled. */
  get spotlight() {
    const { slice, stretch } = this;
    return !slice || slice.band || slice.lane.kind === "shares" ? stretch : null;
  }

  /** The selected slice, and the host events that launched it. */
  get outlined() {
    return this.slice ? [this.slice, ...this.origins] : [];
  }

  /** Where a scene has two traces, a step or a slice is of one of them only. */
  covers(panel) {
    const picked = this.slice ?? this.stretch?.step;
    return !picked || picked.panel.group.side === panel.group.side;
  }

  hostPlaces({ panel }, thread) {
    return this.timeline.places.filter(
      (place) => place.lane.thread === thread && place.panel.group.side === panel.group.side,
    );
  }

  /** For GPU work: its launch call and then the innermost op around that call, where the page draws them. */
  originsOf(slice) {
    const launch = slice.row.launch(slice.index);
    if (!launch) return [];
    const around = this.hostPlaces(slice, launch.thread)
      .map((place) => ({ ...place, index: place.row.near(launch.time, 0) }))
      .filter(({ index }) => index >= 0);
    const isOp = ({ row, index }) => this.timeline.scene.labels[row.label[index]].style === "op";
    return [around.findLast(({ lane }) => lane.kind === "calls"), around.findLast(isOp)].filter(Boolean);
  }

  /** For a host event: the GPU work that its thread launched during it. */
  launchedIn({ panel, lane, row, index }) {
    const work = this.timeline.places.filter((place) => place.panel.group.side === panel.group.side);
    return new Highlight(work, (place) => place.row.launchedBetween(lane.thread, row.start[index], row.end[index]));
  }

  /** To the next (1) or previous (-1) slice of the row. With none selected, to the GPU work in mid-view. */
  moveAlong(direction) {
    const { places, charts } = this.timeline;
    const work = places.find(({ lane, band }) => lane.kind === "work" && !band);
    if (!this.slice) return this.pickNear(work ?? places[0] ?? charts[0]);
    this.pick({ ...this.slice, index: clamp(this.slice.index + direction, 0, this.slice.row.length - 1) });
    this.timeline.keepInView(this.stretch);
  }

  /** To the nearest chart below (1) or above (-1), or row that has a slice during the selected one. */
  moveAcross(direction) {
    const { panels, places, charts } = this.timeline;
    const selectable = [...places.filter(({ band }) => !band), ...charts];
    const lanes = panels.flatMap(({ group }) => group.lanes).filter(({ kind }) => kind !== "steps");
    const rows = lanes.flatMap((lane) => selectable.filter((place) => place.lane === lane));
    const here = rows.findIndex(({ row, lane }) =>
      this.slice.band ? lane === this.slice.lane : row === this.slice.row,
    );
    // A chart's nearest reading may be far off, so the way on from it is that of the slice before.
    const during = this.crossing ?? this.stretch;
    const middle = (during.start + during.end) / 2;
    const ahead = direction > 0 ? rows.slice(here + 1) : rows.slice(0, here).reverse();
    const reach = this.slice.lane.kind === "chart" && !this.crossing ? Infinity : Math.max(during.end - middle - 1, 0);
    const next = ahead.find(({ row, lane }) => lane.kind === "chart" || row.near(middle, reach) >= 0);
    this.pickNear(next, middle);
    if (next?.lane.kind === "chart" && during.end > during.start) this.crossing = during;
  }

  pickNear(place, time = (this.timeline.from + this.timeline.to) / 2) {
    if (!place) return;
    this.pick({ ...place, index: place.row.near(time, Infinity) });
    this.timeline.keepInView(this.stretch);
  }

  state() {
    const { stretch } = this;
    const slice = this.slice ?? stretch?.step;
    if (slice) return { slice: `${this.timeline.selectable.findIndex(({ row }) => row === slice.row)},${slice.index}` };
    return { range: stretch && `${stretch.start},${stretch.end}` };
  }

  restore({ slice = "", range }) {
    const [number, index] = slice.split(",").map((text) => Number.parseInt(text, 10));
    const [place, stretch] = [this.timeline.selectable[number], stretchIn(range)];
    if (place && index >= 0 && index < place.row.length) this.pick({ ...place, index });
    else this.set(null, stretch);
  }
}
