// Draws lanes of slices. The cost follows the width in pixels, not the number of slices.

const WIDE = 4; // px; a narrower slice only shades the columns that it is in
const TEXT_ROOM = 36; // px
const FAINTEST = 0.45; // so that one short kernel in a long trace can still be seen
const DIMMED = 0.13; // what is not highlighted, and a tint
const SAMPLED = 4; // of the slices in a column, to choose its colour
const SQUEEZE = 1.25; // a lane's title can still be read when it is this many times too wide

function paintLane(painter, lane) {
  const { gutter, brushes } = painter;
  // A lane with more levels has their count beside its title.
  const [middle, room] = lane.shown ? [ROW_HEIGHTS.slices / 2, gutter - 44] : [lane.height / 2, gutter - 18];
  const fits = lane.title.length * painter.character <= room * SQUEEZE;
  const title = painter.clipped(fits ? lane.title : lane.title.split(" · ")[0], room * SQUEEZE); // first its thread goes
  painter.text(title, brushes.colour("ink"), 12 - gutter, lane.top + middle, "left", room);
  if (lane.kind === "chart") return paintChart(painter, lane);
  const dims = painter.highlight?.dimmed.has(lane.kind);
  if (lane.kind === "shares") return paintShares(painter, lane, dims);
  const each = lane.height / lane.drawn.length;
  lane.drawn.forEach((row, level) => paintRow(painter, row, lane.top + level * each, each - 1, { dims }));
}

/** Each column is split by where its time went: work from the bottom, then each cause. */
function paintShares(painter, { rows, extent, top, height }, dims) {
  const { from, step, width } = painter;
  const [left, right] = extent.map((time) => painter.x(time));
  const level = new Float32Array(width);
  for (let x = 0; x < width; x++) level[x] = clamp(right - x, 0, 1) - clamp(left - x, 0, 1);
  const pixels = new Pixels(painter, height);
  for (const row of [...rows.filter((each) => each.covered(from, from + width * step) > 0).reverse(), null]) {
    const { share, first } = row ? row.columns(from, step, width) : { share: level.slice() };
    const label = row ? painter.labels[row.label[0]] : { style: "kernel" };
    const alpha = dims && !painter.highlight.rows.has(row) ? DIMMED : 1;
    const typicalWidth = label.inferred && sum(share) / (first[width] - first[0] + 1);
    const hatch = typicalWidth >= HATCH_ROOM && painter.brushes.fill(label, typicalWidth);
    pixels.dip(label.style, label.inferred ? alpha * PALE : alpha);
    const runs = [];
    for (let x = 0, run = null; x < width; x++) {
      if (!share[x]) continue;
      const upper = height - Math.round(level[x] * height);
      const lower = height - Math.round((level[x] = Math.max(level[x] - share[x], 0)) * height);
      if (!hatch) for (let y = upper; y < lower; y++) pixels.set(x, y);
      // Stripes need rectangles, which equal neighbours share.
      else if (run?.x + run?.width === x && run.upper === upper && run.lower === lower) run.width++;
      else runs.push((run = { x, width: 1, upper, lower }));
    }
    for (const { x, width, upper, lower } of runs) painter.box(hatch, alpha, x, top + upper, width, lower - upper);
  }
  pixels.stretch(top, height);
}

/** A `faint` row is a tint behind something else. Where it `dims`, only highlighted slices keep their colour. */
function paintRow(painter, row, top, height, { faint = false, dims = false }) {
  const { from, step, width, labels } = painter;
  if (!(row.start[firstAbove(row.end, from)] <= from + width * step)) return; // none of it is in view
  const { share, first } = row.columns(from, step, width);
  const lit = dims && painter.highlight.rows.get(row);
  const found = lit && row.columns(from, step, width, lit.total).share;
  const strip = new Pixels(painter, 1);
  const wide = [];
  for (let x = 0; x < width; x++) {
    const i = first[x];
    if (i === row.length || row.start[i] >= from + (x + 1) * step) continue;
    if (row.end[i] - row.start[i] >= WIDE * step) {
      if (wide[wide.length - 1] !== i) wide.push(i);
      continue;
    }
    const label = labels[row.label[row.longest(i, Math.min(first[x + 1], i + SAMPLED))]];
    const alpha = faint ? DIMMED : dims ? (found?.[x] > 0 ? 1 : DIMMED) : shade(share[x]);
    strip.dip(label.style, label.inferred && !faint && !dims ? alpha * PALE : alpha);
    strip.set(x, 0);
  }
  strip.stretch(top, height);
  for (const i of wide) {
    const isOutlined = () => painter.outlined.some((slice) => slice.row === row && slice.index === i);
    const alpha = faint || (dims && !lit?.marked[i] && !isOutlined()) ? DIMMED : shade(row.fill(i));
    paintSlice(painter, row, i, top, height, alpha, faint);
  }
}

const shade = (covered) => FAINTEST + (1 - FAINTEST) * Math.min(covered, 1);

function paintSlice(painter, row, i, top, height, alpha, faint) {
  const { brushes } = painter;
  const label = painter.labels[row.label[i]];
  const left = Math.max(Math.round(painter.x(row.start[i])), 0);
  const right = Math.min(Math.round(painter.x(row.end[i])), painter.width);
  const touches = i + 1 < row.length && painter.x(row.start[i + 1]) < right + 0.5;
  const width = right - left - (touches && row.count(i) === 1 && right - left > WIDE ? 1 : 0);
  painter.box(faint ? brushes.colour(label.style) : brushes.fill(label, width), alpha, left, top, width, height);
  if (faint || width < TEXT_ROOM) return;
  const room = width - 10;
  const lines = painter.fitted(
    row.count(i) > 1 ? `${counted(row.count(i), "event")}: merged` : label.text,
    room,
    height,
  );
  if (label.caption && lines.length === 1 && height >= 2 * LINE) lines.push(painter.clipped(label.caption, room));
  lines.forEach((text, line) => {
    const [x, y] = [left + width / 2, top + height / 2 + (line - (lines.length - 1) / 2) * LINE];
    if (alpha < FAINTEST) painter.text(text, brushes.colour("muted"), x, y, "center", room);
    else if (label.inferred) painter.plate(text, "ink", x, y, room);
    else painter.text(text, alpha > 0.8 ? brushes.textOn(label.style) : brushes.colour("ink"), x, y, "center", room);
  });
}

/** An image that is set pixel by pixel, then stretched over a row: much faster than a rectangle a column. */
class Pixels {
  static scratches = new Map(); // a canvas for each height of image

  constructor(painter, height) {
    Object.assign(this, { painter, height, width: painter.width, image: null, words: null, style: null });
    this.bytes = new Uint8ClampedArray(4);
    this.word = new Uint32Array(this.bytes.buffer);
  }

  /** Chooses the colour that `set` paints. */
  dip(style, alpha) {
    if (style !== this.style) this.bytes.set(this.painter.brushes.channels((this.style = style)));
    this.bytes[3] = 255 * alpha;
  }

  set(x, y) {
    this.words ??= new Uint32Array((this.image = new ImageData(this.width, this.height)).data.buffer);
    this.words[y * this.width + x] = this.word[0];
  }

  stretch(top, height) {
    if (!this.image) return;
    const { scratches } = Pixels;
    if (!scratches.has(this.height))
      scratches.set(this.height, element("canvas").getContext("2d", { willReadFrequently: true }));
    const scratch = scratches.get(this.height);
    const { canvas } = scratch;
    if (canvas.width !== this.width || canvas.height !== this.height)
      Object.assign(canvas, { width: this.width, height: this.height });
    scratch.putImageData(this.image, 0, 0);
    Object.assign(this.painter.pen, { globalAlpha: 1, imageSmoothingEnabled: false });
    this.painter.pen.drawImage(canvas, 0, top, this.width, height);
  }
}
