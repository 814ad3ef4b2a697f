// The panel under the timeline that describes the selection.

const TOP_KERNELS = 5;

class Inspector {
  constructor(timeline) {
    Object.assign(this, {
      timeline,
      labels: timeline.scene.labels,
      element: timeline.root.querySelector(".inspector"),
    });
  }

  show(selection) {
    const { element: panel, timeline } = this;
    // The button that was pressed is about to go, and the keyboard's focus would go with it.
    if (panel.contains(document.activeElement)) timeline.plot.focus({ preventScroll: true });
    panel.hidden = !selection.stretch;
    if (panel.hidden) return panel.replaceChildren();
    const kind = selection.slice?.lane.kind;
    const parts =
      kind === "chart" ? this.ofReading(selection) : kind ? this.ofSlice(selection) : this.ofRange(selection);
    panel.replaceChildren(...parts.filter(Boolean));
  }

  heading(title, ...actions) {
    const { timeline } = this;
    const close = button("×", () => timeline.selection.clear());
    close.setAttribute("aria-label", "Close the details");
    return holding(
      "div",
      "heading",
      title,
      ...actions,
      button("Zoom to it", () => timeline.zoomTo(timeline.selection.stretch)),
      close,
    );
  }

  ofSlice({ slice, stretch, launched, origins }) {
    const { row, index, lane, panel } = slice;
    const label = this.labels[row.label[index]];
    const merged = row.count(index) > 1;
    const name = element("code", "full-name", label.name);
    const facts = [
      ["Duration", duration(stretch.end - stretch.start)],
      ["From", instant(stretch.start, 1)],
      ["To", instant(stretch.end, 1)],
      ["Lane", `${panel.group.title.replace(/(GPU \d+).*/, "$1")} · ${lane.title}`],
      ...label.facts.map(([title, text]) => [title, this.finder(text, text, title === "Op" && text)]),
      ...row.rates(index),
      ...this.launch(slice, origins),
      ...(lane.kind === "shares" ? this.aroundGap(panel, stretch) : []),
    ];
    const remarks = [
      ...(merged ? [["Merged", `${counted(row.count(index), "event")}, described here by the longest.`]] : []),
      ...(label.inferred ? [["Inferred", "The trace does not record this; graphprof worked it out."]] : []),
      ...label.remarks,
    ];
    return [
      this.heading(
        holding("span", "grow", swatch(label), name),
        button("Copy name", () => copyText(name)),
      ),
      factList(facts, "facts"),
      factList(remarks, "remarks"),
      launched?.rows.size && this.kernelTable("It launched", totalsByName(launched.places, this.labels)),
    ];
  }

  ofReading({ slice: { lane }, stretch }) {
    const [title, at] = [element("b", "", lane.title), element("span", "muted", ` at ${instant(stretch.start, 1)}`)];
    return [
      this.heading(holding("span", "grow", title, at)),
      factList(valuesAt(lane, stretch.start, 0), "facts"),
      lane.note && element("div", "muted", lane.note),
    ];
  }

  launch({ row, index }, [origin]) {
    const launch = row.launch(index);
    if (!launch) return [];
    const lead = row.start[index] - launch.time;
    const when = `${duration(Math.abs(lead))} ${lead < 0 ? "after" : "before"} it ran`;
    if (!origin) return [["Launched", when]];
    const show = () => {
      this.timeline.zoomTo({
        start: Math.min(launch.time, row.start[index]),
        end: Math.max(launch.time, row.end[index]),
      });
      this.timeline.scrollTo(origin.panel);
    };
    const call = origin.row.count(origin.index) === 1 ? `${this.labels[origin.row.label[origin.index]].text}, ` : "";
    return [["Launched", button(call + when, show, "link")]];
  }

  /** What the host was in, for the gaps that a table lists, and the work that came next. */
  aroundGap(panel, { start, end }) {
    const ops = panel.group.gaps.find((gap) => gap.start === start && gap.end === end)?.ops ?? [];
    return [...(ops.length ? [["The host was in", ops.join(", ")]] : []), ...this.nextWork(panel, end)];
  }

  /** What the GPU ran first after a gap. */
  nextWork(panel, time) {
    const [next] = this.workOf(panel)
      .map((place) => ({ ...place, index: firstAbove(place.row.start, time - 1) }))
      .filter(({ row, index }) => index < row.length)
      .sort((a, b) => a.row.start[a.index] - b.row.start[b.index]);
    if (!next) return [];
    const { text, caption } = this.labels[next.row.label[next.index]];
    return [["Next work", button(caption || text, () => this.timeline.selection.pick(next), "link")]];
  }

  workOf(panel) {
    return this.timeline.places.filter((place) => place.panel === panel && place.lane.kind === "work" && !place.band);
  }

  ofRange(selection) {
    const { start, end, step: picked } = selection.stretch;
    const title =
      picked && [picked.panel.group.side, this.labels[picked.row.label[picked.index]].name].filter(Boolean).join(" · ");
    const step = Math.max((end - start) / 1000, 1);
    const when = ` from ${instant(start, step)} to ${instant(end, step)}`;
    const heading = holding(
      "span",
      "grow",
      element("b", "", `${title ? `${title}: ` : ""}${duration(end - start)}`),
      element("span", "muted", when),
    );
    const gpus = this.timeline.panels.filter((panel) => panel.group.device !== null && selection.covers(panel));
    return [this.heading(heading), ...gpus.map((panel) => this.rangeOfGpu(panel, start, end, gpus.length > 1))];
  }

  rangeOfGpu(panel, start, end, named) {
    const parts = splitByCause(
      panel.group.lanes.find(({ kind }) => kind === "shares"),
      start,
      end,
      this.labels,
    );
    if (!parts.length) return null;
    const bar = holding("div", "bar", ...parts.map(([label, time]) => sized(swatch(label, ""), time / (end - start))));
    const keys = parts.map(([label, time]) =>
      holding(
        "span",
        "",
        swatch(label),
        `${label.text} `,
        element("b", "", duration(time)),
        ` ${percent(time / (end - start))}`,
      ),
    );
    const work = this.workOf(panel);
    const fixes = parts.flatMap(([label]) => label.remarks.filter(([title]) => title === "Fix")).slice(0, 1);
    const isGap = !work.some(({ row }) => row.covered(start, end) > 0);
    const rough =
      work.some(({ row }) => row.counts) &&
      element("p", "muted", "Approximate: this page merges short events into blocks.");
    const about = isGap
      ? holding(
          "div",
          "",
          factList(this.aroundGap(panel, { start, end }), "facts"),
          factList(parts[0][0].remarks, "remarks"),
        )
      : !panel.group.folded && this.kernelTable("In the range", totalsByName(work, this.labels, start, end));
    const split = holding(
      "div",
      "",
      named && element("b", "", panel.group.title),
      bar,
      holding("div", "legend", ...keys),
      !isGap && factList(fixes, "remarks"),
      rough,
    );
    return holding("div", "halves", split, about);
  }

  kernelTable(title, totals) {
    if (!totals.length) return null;
    const [count, time] = ["count", "time"].map((key) => sum(totals.map((total) => total[key])));
    const rows = totals.slice(0, TOP_KERNELS).map((total) => {
      const figures = [`${grouped(total.count)} ×`, duration(total.time), percent(total.time / time)];
      return holding(
        "tr",
        "",
        holding("td", "", this.finder(total.name, total.text)),
        ...figures.map((text) => element("td", "number", text)),
      );
    });
    return holding(
      "div",
      "",
      element("div", "muted", `${title}: ${counted(count, "GPU event")}, ${duration(time)}`),
      holding("table", "", ...rows),
    );
  }

  /** A name that a click searches for. */
  finder(name, text, op = null) {
    return Object.assign(
      button(text, () => this.timeline.search.find(exactly(name, op)), "link name"),
      { title: name },
    );
  }
}

const swatch = ({ style, inferred }, className = "swatch") =>
  element("span", `${className} is-${style}${inferred ? " inferred" : ""}`);

function sized(part, share) {
  part.style.width = `${100 * share}%`;
  return part;
}

function factList(facts, className) {
  const entries = facts.map(([title, value]) => holding("div", "", element("dt", "", title), holding("dd", "", value)));
  return facts.length ? holding("dl", className, ...entries) : null;
}

/** Through the selection, because a notebook's frame may not use the clipboard's own interface. */
function copyText(source) {
  getSelection().selectAllChildren(source);
  document.execCommand("copy");
}
