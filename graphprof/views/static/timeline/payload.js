// Reads what timeline/payload.py writes, and answers questions about a row of slices.

const RATE_SCALE = 1000; // rates are stored as whole thousandths

async function decodeScene(text) {
  const packed = Uint8Array.fromBase64?.(text) ?? fromBase64(text);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const buffer = await new Response(stream).arrayBuffer();
  const headerLength = new DataView(buffer).getUint32(0, true);
  const scene = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, headerLength)));
  const bytes = new Uint8Array(buffer, 4 + headerLength);
  scene.labels = scene.labels.map((stored) => decodeLabel(stored, scene));
  for (const group of scene.groups) {
    for (const lane of group.lanes) lane.rows = lane.rows.map((stored) => decodeRow(stored, bytes));
    for (const band of group.bands) band.row = decodeRow(band.row, bytes);
  }
  return scene;
}

/** Each text is stored as its index in `strings`, since a long name recurs in many labels. */
function decodeLabel([texts, inferred, facts, remarks], { strings, styles }) {
  const lookUp = (codes) => codes.map((code) => strings[code]);
  const [text, style, name, caption, ...aliases] = lookUp(texts);
  return {
    text,
    style,
    name,
    caption,
    aliases,
    inferred,
    kind: styles[style],
    facts: facts.map(lookUp),
    remarks: remarks.map(lookUp),
  };
}

function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

function fromPlanes(bytes, offset, planes, length) {
  const values = new Uint32Array(length);
  for (let plane = 0; plane < Math.min(planes, 4); plane++) {
    const digits = bytes.subarray(offset + plane * length);
    for (let i = 0, shift = 8 * plane; i < length; i++) values[i] |= digits[i] << shift;
  }
  return values;
}

/** As fromPlanes, for values that may need more than 32 bits. */
function fromManyPlanes(bytes, offset, planes, length) {
  const low = fromPlanes(bytes, offset, planes, length);
  if (planes <= 4) return low;
  const high = fromPlanes(bytes, offset + 4 * length, planes - 4, length);
  return Float64Array.from(low, (value, i) => value + high[i] * 2 ** 32);
}

/** The first index from `low` to `high` whose value is above `value`. */
function firstAbove(sorted, value, low = 0, high = sorted.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

function decodeRow(stored, bytes) {
  const { length } = stored;
  const column = (place) => place && fromManyPlanes(bytes, ...place, length);
  const [gap, lasts] = [column(stored.gap), column(stored.duration)];
  const [start, end] = [new Float64Array(length), new Float64Array(length)];
  for (let i = 0, time = stored.first; i < length; i++) {
    start[i] = time += gap[i];
    end[i] = time += lasts[i];
  }
  const extra = Object.fromEntries(Object.entries(stored.extra).map(([name, place]) => [name, column(place)]));
  return new Row(start, end, column(stored.label), column(stored.count), column(stored.fill), extra);
}

/** Slices that do not overlap. A running total of their time makes drawing cost the same for any number of them. */
class Row {
  constructor(start, end, label = null, counts = null, fills = null, extra = {}) {
    Object.assign(this, { start, end, label, counts, fills, extra, length: start.length });
    this.total = this.runningTotal(null);
  }

  /** The host thread that launched GPU work and when, or null. timeline/work.py says how these are stored. */
  launch(i) {
    const { thread, early, late } = this.extra;
    return thread?.[i] ? { thread: thread[i] - 1, time: this.start[i] - early[i] + late[i] } : null;
  }

  /** A 1 for each slice that this thread launched from `start` up to `end`. */
  launchedBetween(thread, start, end) {
    if (!this.extra.thread) return null;
    const marked = new Uint8Array(this.length);
    for (let i = 0; i < this.length; i++) {
      const launch = this.extra.thread[i] === thread + 1 && this.launch(i);
      marked[i] = launch && start <= launch.time && launch.time < end;
    }
    return marked;
  }

  /** As [title, text], where the rate is known. */
  rates(i) {
    const stored = (name) => (this.extra[name]?.[i] ?? 0) / RATE_SCALE;
    const rate = (value, unit, share) =>
      value && `${number(Number(value.toPrecision(3)))} ${unit}${share ? ` (${percent(share)} of peak)` : ""}`;
    const parts = [
      rate(stored("tflops"), "TFLOP/s", stored("flops")),
      rate(stored("gbps"), "GB/s", stored("bandwidth")),
    ];
    return parts.some(Boolean) ? [["Rate", parts.filter(Boolean).join(", ")]] : [];
  }

  /** A 1 for each slice whose label is `wanted`. */
  marks(wanted) {
    const marked = new Uint8Array(this.length);
    for (let i = 0; i < this.length; i++) marked[i] = wanted[this.label[i]];
    return marked;
  }

  /** The time that slices cover from `start` to `end`. */
  covered(start, end, total = this.total) {
    const before = (time) => {
      const i = firstAbove(this.end, time);
      const inside = i < this.length && this.start[i] < time;
      return (
        total[i] + (inside ? ((total[i + 1] - total[i]) * (time - this.start[i])) / (this.end[i] - this.start[i]) : 0)
      );
    };
    return before(end) - before(start);
  }

  count(i) {
    return this.counts ? this.counts[i] : 1;
  }

  fill(i) {
    return this.fills ? this.fills[i] / 255 : 1;
  }

  /** Of the slices from `first` up to `stop`. */
  longest(first, stop) {
    const { start, end } = this;
    let best = first;
    for (let i = first + 1; i < stop; i++) if (end[i] - start[i] > end[best] - start[best]) best = i;
    return best;
  }

  /** The time before each slice, of those that are `marked` (all, if null). */
  runningTotal(marked) {
    const { start, end, length } = this;
    const total = new Float64Array(length + 1);
    for (let i = 0; i < length; i++) {
      total[i + 1] = total[i] + (!marked || marked[i] ? (end[i] - start[i]) * this.fill(i) : 0);
    }
    return total;
  }

  /** For each of `width` columns from `from` on: the share that is covered, and the first slice not yet over. */
  columns(from, step, width, total = this.total) {
    const { start, end, length } = this;
    const share = new Float32Array(width);
    const first = new Uint32Array(width + 1);
    for (let x = 0, i = 0, earlier = 0, stride = 1; x <= width; x++) {
      const time = from + x * step;
      if (i < length && end[i] <= time) {
        // Columns hold about as many slices as their neighbours, and searching nearby stays in the CPU's cache.
        while (i + stride < length && end[i + stride] <= time) stride *= 2;
        const next = firstAbove(end, time, i, Math.min(i + stride, length));
        stride = next - i + 1;
        i = next;
      }
      let before = total[i];
      if (i < length && start[i] < time) before += ((total[i + 1] - before) * (time - start[i])) / (end[i] - start[i]);
      if (x > 0) share[x - 1] = (before - earlier) / step;
      first[x] = i;
      earlier = before;
    }
    return { share, first };
  }

  /** The slice at `time`, or the nearest within `reach` of it; -1 if there is none. */
  near(time, reach) {
    const next = firstAbove(this.end, time);
    const ahead = next < this.length ? this.start[next] - time : Infinity;
    const behind = next > 0 ? time - this.end[next - 1] : Infinity;
    if (Math.min(ahead, behind) > reach) return -1;
    return ahead <= behind ? next : next - 1;
  }
}
