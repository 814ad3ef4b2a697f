// The pen for one frame of one canvas, and what all canvases share. x is in CSS px from the left edge of the plot.

const LINE = 14; // px

class Painter {
  constructor(canvas, height, timeline) {
    const { gutter, width, from, to } = timeline;
    const [across, down] = [gutter + width, height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    Object.assign(this, { gutter, width, height, from, step: (to - from) / width });
    Object.assign(this, { brushes: timeline.brushes, labels: timeline.scene.labels, highlight: timeline.highlight });
    this.outlined = timeline.selection?.outlined ?? [];
    const pen = (this.pen = canvas.getContext("2d"));
    pen.reset();
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, gutter * devicePixelRatio, 0);
    pen.font = `11px ${FONT}`;
    pen.textBaseline = "middle";
    this.character = pen.measureText("aten::convolution_backward").width / 26;
  }

  x(time) {
    return (time - this.from) / this.step;
  }

  box(fill, alpha, x, y, width, height) {
    // Setting a fill parses it, which would be most of a frame's time.
    if (fill !== this.fill) this.pen.fillStyle = this.fill = fill;
    this.pen.globalAlpha = alpha;
    this.pen.fillRect(x, y, width, height);
  }

  text(text, colour, x, y, align = "left", room = undefined) {
    Object.assign(this.pen, { fillStyle: (this.fill = colour), globalAlpha: 1, textAlign: align });
    this.pen.fillText(text, x, y + 0.5, room);
  }

  /** Text on a patch of the page's background, for over a hatch or a line. */
  plate(text, colour, middle, y, room) {
    const width = Math.min(this.pen.measureText(text).width, room) + 8;
    this.box(this.brushes.colour("paper"), 0.9, middle - width / 2, y - LINE / 2, width, LINE);
    this.text(text, this.brushes.colour(colour), middle, y, "center", room);
  }

  /** As lines that fit. A text like "cooldown: too short" breaks at its colon, or loses what follows it. */
  fitted(text, room, height) {
    const most = Math.floor(room / this.character);
    if (text.length <= most) return [text];
    const lines = text.split(": ").slice(0, height >= 2 * LINE ? 2 : 1);
    if (lines[1]?.length > most) lines.pop();
    return lines[0].length <= most ? lines : [this.clipped(text, room)];
  }

  /** A text that does not fit loses its namespace, such as "aten::", and then its end. */
  clipped(text, room) {
    const most = Math.floor(room / this.character);
    const bare = text.length <= most ? text : text.replace(/^(\w+::)+/, "");
    return bare.length <= most ? bare : `${bare.slice(0, most - 1)}…`;
  }

  ticks() {
    const least = Math.max(clamp(this.width / 5, 70, 110) * this.step, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const apart = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => candidate >= least);
    const first = Math.ceil(this.from / apart);
    const length = Math.floor((this.from + this.width * this.step) / apart) - first + 1;
    return { apart, times: Array.from({ length }, (_, i) => (first + i) * apart) };
  }

  /** The ticks, and the length of a selected stretch in place of the times that it would cover. */
  axis(stretch) {
    const { apart, times } = this.ticks();
    const unit = unitFor(Math.max(...times.map(Math.abs), apart));
    const muted = this.brushes.colour("muted");
    const taken = stretch && this.lengthTag(stretch);
    for (const time of times) {
      const text = instant(time, apart, unit);
      const half = this.pen.measureText(text).width / 2;
      const x = Math.min(this.x(time), this.width - half);
      if (!taken || Math.abs(x - taken.middle) > half + taken.half)
        this.text(text, muted, x, this.height - 15, "center");
      this.box(muted, 1, Math.floor(this.x(time)), this.height - 6, 1, 6);
    }
  }

  /** Returns where it is drawn, or null if the stretch is out of view. */
  lengthTag({ start, end }) {
    const [left, right] = [start, end].map((time) => clamp(this.x(time), 0, this.width));
    if (left === right) return null;
    const text = duration(end - start);
    const half = this.pen.measureText(text).width / 2 + 6;
    const middle = clamp((left + right) / 2, half, this.width - half);
    this.box(this.brushes.colour("link"), 1, left, this.height - 4, right - left, 3);
    this.box(this.brushes.colour("link"), 1, middle - half, this.height - 22, 2 * half, 15);
    this.text(text, this.brushes.colour("paper"), middle, this.height - 15, "center");
    return { middle, half };
  }

  grid() {
    for (const time of this.ticks().times) {
      this.box(this.brushes.colour("rule"), 0.5, Math.floor(this.x(time)), 0, 1, this.height);
    }
  }

  /** Veils all but one stretch of time. */
  spotlight({ start, end }) {
    const [left, right] = [Math.floor(this.x(start)), Math.ceil(this.x(end))].map((x) => clamp(x, 0, this.width));
    const [paper, ink] = [this.brushes.colour("paper"), this.brushes.colour("ink")];
    this.box(paper, 0.45, 0, 0, left, this.height);
    this.box(paper, 0.45, right, 0, this.width - right, this.height);
    for (const x of [left - 1, right]) if (x >= 0 && x < this.width) this.box(ink, 0.8, x, 0, 1, this.height);
  }
}
