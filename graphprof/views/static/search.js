// Finds kernels and ops by name.

class Search {
  constructor(timeline, root) {
    Object.assign(this, { timeline, wanted: null, rows: [], last: null, onlyOps: false });
    this.box = root.querySelector("input[type=search]");
    this.status = root.querySelector(".found");
    this.box?.addEventListener("input", () => this.find(this.box.value));
    this.box?.addEventListener("keydown", (event) => event.key === "Enter" && this.next(event.shiftKey ? -1 : 1));
  }

  find(text) {
    const { labels, groups } = this.timeline.scene;
    const query = (this.box.value = text).trim().toLowerCase();
    const matches = ({ text, detail }) => text.toLowerCase().includes(query) || detail.toLowerCase().includes(query);
    this.wanted = query ? Uint8Array.from(labels, matches) : null;
    this.rows = [];
    this.last = null;
    const tally = { work: { count: 0, time: 0 }, slices: { count: 0, time: 0 } };
    let merged = false;
    for (const group of groups) {
      for (const lane of group.lanes.filter(({ kind }) => kind in tally)) {
        for (const row of lane.rows) {
          const count = this.wanted ? row.label.reduce((sum, code) => sum + this.wanted[code], 0) : 0;
          row.found = count ? row.runningTotal(this.wanted) : null;
          merged ||= Boolean(row.counts) && (count > 0 || lane.kind === "work");
          if (count) this.rows.push({ row, group });
          tally[lane.kind].count += count;
          tally[lane.kind].time += row.found?.at(-1) ?? 0;
        }
      }
    }
    this.onlyOps = tally.slices.count > 0 && !tally.work.count;
    this.status.textContent = query ? summary(tally, merged) : "";
    this.timeline.redraw();
  }

  /** The labels to leave undimmed, or null for all. A search for an op keeps the kernels under it in sight. */
  wantedIn(lane) {
    return this.onlyOps && lane.kind === "work" ? null : this.wanted;
  }

  /** Zooms to the match after (1) or before (-1) the last one shown. */
  next(direction) {
    const edge = direction > 0 ? this.timeline.from : this.timeline.to;
    const match = this.nearest(this.last ?? edge, direction) ?? this.nearest(-direction * Infinity, direction);
    if (!match) return;
    this.last = match.start;
    this.timeline.reveal(match.start, match.end, match.group, 3);
  }

  nearest(time, direction) {
    let best = null;
    for (const { row, group } of this.rows) {
      let i = direction > 0 ? firstAbove(row.start, time) : firstAbove(row.start, time - 1) - 1;
      while (i >= 0 && i < row.length && !this.wanted[row.label[i]]) i += direction;
      if (i < 0 || i >= row.length || (best && direction * (row.start[i] - best.start) >= 0)) continue;
      best = { start: row.start[i], end: row.end[i], group };
    }
    return best;
  }
}

function summary({ work, slices }, merged) {
  const parts = [];
  if (work.count) parts.push(counted(work.count, "GPU event") + (merged ? "" : `, ${duration(work.time)}`));
  if (slices.count) parts.push(counted(slices.count, work.count ? "other slice" : "slice"));
  const text = parts.length ? `${merged ? "At least " : ""}${parts.join("; ")}. Enter goes to the next.` : "No match.";
  return merged ? `${text} A merged block is found by its longest event only.` : text;
}
