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

function fromPlanes(bytes, offset, planes, length) {
  const values = new Uint32Array(length);
  for (let plane = 0; plane < Math.min(planes, 4); plane++) {
    const digits = bytes.subarray(offset + plane * length);
    for (let i = 0, shift = 8 * plane; i < length; i++) values[i] |= digits[i] << shift;
  }
  return values;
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

/** Slices that do not overlap. A running total of their time makes drawing cost the same for any number of them. */
class Row {
  constructor(stored, bytes) {
    const length = (this.length = stored.length);
    const column = (place, skipped = 0) => place && fromPlanes(bytes, place[0] + skipped * length, place[1] - skipped, length);
    // A time may need more than 32 bits: the planes past the fourth make a second column.
    const [gap, lasts] = [column(stored.gap), column(stored.duration)];
    const [longGap, lastsLong] = [column(stored.gap, 4), column(stored.duration, 4)];
    const start = (this.start = new Float64Array(length));
    const end = (this.end = new Float64Array(length));
    for (let i = 0, time = stored.first; i < length; i++) {
      start[i] = time += gap[i] + longGap[i] * 2 ** 32;
      end[i] = time += lasts[i] + lastsLong[i] * 2 ** 32;
    }
    this.label = column(stored.label);
    this.counts = column(stored.count);
    this.fills = column(stored.fill);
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
