// Outlines the selection, and joins GPU work to the host event that launched it. One SVG lies over all the panels.

const MAX_LINKS = 200; // more lines would only be a blot

class Links {
  constructor(timeline) {
    this.timeline = timeline;
    const svg = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
    [this.element, this.outlines, this.lines] = ["svg", "path", "path"].map(svg);
    this.element.classList.add("links");
    this.element.setAttribute("aria-hidden", true);
    this.lines.classList.add("launch");
    this.element.append(this.lines, this.outlines);
  }

  draw() {
    const { slice, origins, launched, outlined } = this.timeline.selection;
    const lines = launched ? this.linesFrom(slice, launched) : origins?.length ? this.line(origins[0], slice) : "";
    for (const [path, shape] of [
      [this.outlines, outlined.map((each) => this.outline(each)).join("")],
      [this.lines, lines],
    ]) {
      if (path.getAttribute("d") !== shape) path.setAttribute("d", shape); // each change makes the browser restyle
    }
  }

  /** Kept near the view, since an SVG's coordinates lose their precision far outside it. */
  x(time) {
    const { from, step, width } = this.timeline;
    return clamp((time - from) / step, -100 * width, 100 * width);
  }

  outline(slice) {
    const reach = slice.panel.reachOf(slice);
    if (!reach) return "";
    const left = this.x(slice.row.start[slice.index]);
    const width = Math.max(this.x(slice.row.end[slice.index]) - left, 2);
    return `M${left} ${reach.top}h${width}v${reach.height}h${-width}z`;
  }

  line(host, work) {
    const [from, to] = [host.panel.reachOf(host), work.panel.reachOf(work)];
    if (!from || !to) return "";
    const [launchX, startX] = [work.row.launch(work.index).time, work.row.start[work.index]].map((time) =>
      this.x(time),
    );
    return `M${launchX} ${from.top}L${startX} ${to.top + to.height}`;
  }

  linesFrom(host, launched) {
    if (sum(launched.places.map(({ count }) => count)) > MAX_LINKS) return "";
    const lines = [];
    for (const place of launched.places) {
      for (let index = -1; (index = place.marked.indexOf(1, index + 1)) >= 0;)
        lines.push(this.line(host, { ...place, index }));
    }
    return lines.join("");
  }
}
