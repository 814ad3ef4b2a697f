// A strip of all the steps, which does not zoom. A frame on it shows what is in view, and a click goes to a step.

const STRIP_HEIGHT = 22; // px

class StepStrip {
  constructor(timeline, place) {
    Object.assign(this, { timeline, place, painted: [] });
    this.canvas = element("canvas");
    this.canvas.style.height = `${STRIP_HEIGHT}px`;
    this.frame = element("div", "in-view");
    const title = place.panel.group.side ? `${place.panel.group.side} steps` : "Steps";
    const [previous, next] = [
      ["‹", -1, "Previous step"],
      ["›", 1, "Next step"],
    ].map(([sign, direction, name]) => {
      const made = button(sign, () => this.jump(direction));
      made.setAttribute("aria-label", name);
      return made;
    });
    this.title = holding("div", "strip-title", element("span", "", title), previous, next);
    this.element = holding("div", "strip", this.canvas, this.frame, this.title);
    this.canvas.addEventListener("click", (event) => this.go(this.indexAt(event)));
    this.canvas.addEventListener("pointermove", (event) => {
      const index = this.indexAt(event);
      showTip(timeline, describeSlice(place.row, index, timeline.scene.labels[place.row.label[index]]), event);
    });
    this.canvas.addEventListener("pointerleave", () => (timeline.tip.hidden = true));
  }

  indexAt({ offsetX }) {
    const { gutter, width, opening } = this.timeline;
    return this.place.row.near(opening.start + ((offsetX - gutter) / width) * (opening.end - opening.start), Infinity);
  }

  go(index) {
    const { selection } = this.timeline;
    selection.pick({ ...this.place, index: clamp(index, 0, this.place.row.length - 1) });
    this.timeline.zoomTo(selection.stretch, 0.04);
  }

  /** From the step in the middle of the view. A view of several steps goes to its first or last one. */
  jump(direction) {
    const { from, to } = this.timeline;
    const { row } = this.place;
    const [first, last] = [firstAbove(row.start, from - 1), firstAbove(row.end, to) - 1];
    this.go(last > first ? (direction > 0 ? first : last) : row.near((from + to) / 2, Infinity) + direction);
  }

  draw() {
    const { gutter, width, opening, brushes, scene, from, to } = this.timeline;
    const look = [width, brushes, devicePixelRatio];
    if (look.some((part, i) => part !== this.painted[i])) {
      const painter = new Painter(this.canvas, STRIP_HEIGHT, {
        gutter,
        width,
        from: opening.start,
        to: opening.end,
        brushes,
        scene,
      });
      paintRow(painter, this.place.row, 2, STRIP_HEIGHT - 4, {});
      this.title.style.width = `${gutter - 6}px`;
      this.painted = look;
    }
    const [left, right] = [from, to].map(
      (time) => clamp((time - opening.start) / (opening.end - opening.start), 0, 1) * width,
    );
    this.frame.hidden = right - left >= width - 1;
    this.frame.style.cssText = `left:${gutter + left}px;width:${right - left}px`;
  }
}
