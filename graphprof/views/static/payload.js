// Reads what timeline/payload.py writes, and answers questions about a row of slices.

async function decodeScene(text) {
  const packed = Uint8Array.fromBase64?.(text) ?? fromBase64(text);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const buffer = await new Response(stream).arrayBuffer();
  const headerLength = new DataView(buffer).getUint32(0, true);
  const scene = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, headerLength)));
  const bytes = new Uint8Array(buffer, 4 + headerLength);
  for (const group of scene.groups) {
    for (const lane of group.lanes) lane.rows = lane.rows.map((stored) => new Row(stored, bytes));
    for (const band of group.bands) band.row = new Row(band.row, bytes);
  }
  return scene;
}

function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

/** The first index from `low` on whose value is above `value`. */
function firstAbove(sorted, value, low = 0) {
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Slices that do not overlap. A running total of their time makes drawing cost the same for any number of them. */
class Row {
  constructor(stored, bytes) {
    const length = (this.length = stored.length);
    const column = (place, Type) => {
      if (!place) return null;
      const [offset, planes] = place;
      const values = new Type(length);
      for (let plane = 0; plane < planes; plane++) {
        const weight = 256 ** plane;
        const first = offset + plane * length;
        for (let i = 0; i < length; i++) values[i] += bytes[first + i] * weight;
      }
      return values;
    };
    const start = (this.start = column(stored.gap, Float64Array));
    const end = (this.end = column(stored.duration, Float64Array));
    for (let i = 0, time = stored.first; i < length; i++) {
      start[i] += time;
      time = end[i] += start[i];
    }
    this.label = column(stored.label, Uint32Array);
    this.counts = column(stored.count, Uint32Array);
    this.fills = column(stored.fill, Uint8Array);
    this.total = this.runningTotal(null);
    this.found = null; // the same for the slices that a search found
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

  /** The time before each slice, of those whose label is `wanted` (all, if null). */
  runningTotal(wanted) {
    const { start, end, label, length } = this;
    const total = new Float64Array(length + 1);
    for (let i = 0; i < length; i++) {
      total[i + 1] = total[i] + (!wanted || wanted[label[i]] ? (end[i] - start[i]) * this.fill(i) : 0);
    }
    return total;
  }

  /** For each of `width` columns from `from` on: the share that is covered, and the first slice not yet over. */
  columns(from, step, width, total = this.total) {
    const { start, end, length } = this;
    const share = new Float32Array(width);
    const first = new Uint32Array(width + 1);
    for (let x = 0, i = 0, earlier = 0; x <= width; x++) {
      const time = from + x * step;
      if (i < length && end[i] <= time) i = firstAbove(end, time, i);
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
