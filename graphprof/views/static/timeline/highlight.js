// The slices that stand out while the rest are dimmed: what a search found, or the work that an op launched.

class Highlight {
  /** `mark(place)` gives a 1 for each slice of the place's row that stands out, or null for none. */
  constructor(places, mark) {
    this.rows = new Map();
    this.dimmed = new Set(); // the kinds of lane in which the rest is dimmed
    for (const place of places) {
      const marked = mark(place);
      let count = 0;
      for (let i = 0; i < (marked?.length ?? 0); i++) count += marked[i];
      if (!count) continue;
      this.rows.set(place.row, { ...place, marked, count, total: place.row.runningTotal(marked) });
      this.dimmed.add(place.lane.kind);
    }
  }

  get places() {
    return [...this.rows.values()];
  }

  /** The slice after (direction 1) or before (-1) this one. Slices that start together go in the order of their rows. */
  beside({ row: own, index: ownIndex, time }, direction) {
    let best = null;
    let passed = false; // the row of the slice that the step is from
    for (const place of direction > 0 ? this.places : this.places.reverse()) {
      const { row, marked } = place;
      const edgeIsBeforeTies = direction > 0 ? passed : !passed;
      const edge = row === own ? ownIndex + (direction > 0) : firstAbove(row.start, edgeIsBeforeTies ? time - 1 : time);
      const index = direction > 0 ? marked.indexOf(1, edge) : marked.subarray(0, edge).lastIndexOf(1);
      if (index >= 0 && (!best || direction * (row.start[index] - best.time) < 0))
        best = { ...place, index, time: row.start[index] };
      passed ||= row === own;
    }
    return best;
  }

  coversAny(start, end) {
    return this.places.some(({ row, total }) => row.covered(start, end, total) > 0);
  }
}
