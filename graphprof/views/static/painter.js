// Draws one frame of one canvas. x is in CSS px from the left edge of the plot.

const WIDE = 3; // px; a narrower slice only shades the column that it is in
const TEXT_ROOM = 36; // px
const LINE = 14; // px
const FAINTEST = 0.45; // so that one short kernel in a long trace can still be seen
const DIMMED = 0.13; // what a search did not find
const SAMPLED = 4; // of the slices in a column, to choose its colour
const SHADES = 4; // few, so that neighbouring columns can share a rectangle

class Painter {
  constructor(canvas, height, timeline) {
    const { gutter, width, from, to } = timeline;
    const [across, down] = [gutter + width, height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    Object.assign(this, { gutter, width, height, from, step: (to - from) / width });
    Object.assign(this, { brushes: timeline.brushes, labels: timeline.scene.labels, wanted: timeline.search.wanted });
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
    return lines[0].length <= most ? lines : [`${text.slice(0, most - 1)}…`];
  }

  ticks() {
    const least = Math.max(clamp(this.width / 5, 70, 110) * this.step, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const apart = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => candidate >= least);
    const first = Math.ceil(this.from / apart);
    const length = Math.floor((this.from + this.width * this.step) / apart) - first + 1;
    return { apart, times: Array.from({ length }, (_, i) => (first + i) * apart) };
  }

  axis() {
    const { apart, times } = this.ticks();
    const unit = unitFor(Math.max(...times.map(Math.abs), apart));
    const muted = this.brushes.colour("muted");
    for (const time of times) {
      const text = instant(time, apart, unit);
      const half = this.pen.measureText(text).width / 2;
      this.text(text, muted, Math.min(this.x(time), this.width - half), this.height - 15, "center");
      this.box(muted, 1, Math.floor(this.x(time)), this.height - 6, 1, 6);
    }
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

  lane(lane) {
    this.text(lane.title, this.brushes.colour("ink"), 12 - this.gutter, lane.top + lane.height / 2, "left", this.gutter - 18);
    if (lane.kind === "chart") return paintChart(this, lane);
    if (lane.kind === "shares") return this.shares(lane);
    const each = lane.height / lane.rows.length;
    lane.rows.forEach((row, level) => this.row(row, lane.top + level * each, each - 1, { searched: true }));
  }

  /** Each column is split by where its time went: work from the bottom, then each cause. */
  shares({ rows, extent, top, height }) {
    const [left, right] = extent.map((time) => this.x(time));
    const level = new Float32Array(this.width).map((_, x) => clamp(right - x, 0, 1) - clamp(left - x, 0, 1));
    for (const row of [...rows.toReversed(), null]) {
      const fill = this.brushes.fill(row ? this.labels[row.label[0]] : { style: "kernel" });
      const share = row ? row.columns(this.from, this.step, this.width).share : level.slice();
      for (let x = 0, since = 0, high = 0, low = 0; x <= this.width; x++) {
        const upper = Math.round(level[x] * height);
        const lower = Math.round((level[x] - share[x]) * height);
        if (x < this.width) level[x] -= share[x];
        if (upper === high && lower === low) continue;
        if (high > low) this.box(fill, 1, since, top + height - high, x - since, high - low);
        [since, high, low] = [x, upper, lower];
      }
    }
  }

  /** `faint` rows are a tint behind something else; `searched` ones dim what a search did not find. */
  row(row, top, height, { faint = false, searched = false }) {
    const { share, first } = row.columns(this.from, this.step, this.width);
    const wanted = searched && this.wanted;
    const found = wanted && row.found ? row.columns(this.from, this.step, this.width, row.found).share : null;
    const strength = faint ? 0.13 : 1;
    const wide = [];
    for (let x = 0, since = 0, runFill = null, runAlpha = 0; x <= this.width; x++) {
      const i = first[x];
      let alpha = 0;
      let fill = null;
      if (x < this.width && i < row.length && row.start[i] < this.from + (x + 1) * this.step) {
        if (row.end[i] - row.start[i] < WIDE * this.step) {
          const covered = found?.[x] > 0 ? 1 : Math.round(Math.min(share[x], 1) * SHADES) / SHADES;
          alpha = wanted && !(found?.[x] > 0) ? DIMMED : FAINTEST + (1 - FAINTEST) * covered;
          fill = this.fillOf(row.label[row.longest(i, Math.min(first[x + 1], i + SAMPLED))], faint);
        } else if (wide.at(-1) !== i) wide.push(i);
      }
      if (alpha === runAlpha && fill === runFill) continue;
      if (runAlpha) this.box(runFill, runAlpha * strength, since, top, x - since, height);
      [since, runFill, runAlpha] = [x, fill, alpha];
    }
    for (const i of wide) {
      const alpha = wanted && !wanted[row.label[i]] ? DIMMED : FAINTEST + (1 - FAINTEST) * row.fill(i);
      this.slice(row, i, top, height, alpha * strength, faint);
    }
  }

  fillOf(code, faint) {
    return faint ? this.brushes.colour(this.labels[code].style) : this.brushes.fill(this.labels[code]);
  }

  slice(row, i, top, height, alpha, faint) {
    const label = this.labels[row.label[i]];
    const left = Math.max(Math.round(this.x(row.start[i])), 0);
    const right = Math.min(Math.round(this.x(row.end[i])), this.width);
    const touches = i + 1 < row.length && this.x(row.start[i + 1]) < right + 1;
    const width = right - left - (touches && row.count(i) === 1 ? 0.6 : 0);
    this.box(this.fillOf(row.label[i], faint), alpha, left, top, width, height);
    if (alpha < FAINTEST || width < TEXT_ROOM) return;
    const room = width - 10;
    const lines = this.fitted(row.count(i) > 1 ? `${counted(row.count(i), "event")} merged` : label.text, room, height);
    lines.forEach((text, line) => {
      const y = top + height / 2 + (line - (lines.length - 1) / 2) * LINE;
      if (label.inferred) this.plate(text, "ink", left + width / 2, y, room);
      else this.text(text, this.brushes.textOn(label.style), left + width / 2, y, "center", room);
    });
  }
}
