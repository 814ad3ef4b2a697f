// The details that follow the pointer.

const MAX_DETAIL = 600; // characters; a templated kernel's name can fill a screen

function showDetails(timeline, panel, event) {
  const { step } = timeline;
  const time = timeline.timeAt(event);
  const hit = time < timeline.from ? {} : panel.at(time, event.offsetY, step);
  const [title, ...rest] = hit.lane ? describe(hit, time, step, timeline.scene.labels).filter(Boolean) : [];
  const { tip, cursor } = timeline;
  tip.hidden = !title;
  cursor.hidden = time < timeline.from;
  cursor.style.left = `${event.offsetX}px`;
  if (!title) return;
  tip.replaceChildren(element("strong", "", title), ...rest.map((line) => element("div", "", line)));
  const below = event.clientY + 16;
  const top = below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 10;
  tip.style.left = `${clamp(event.clientX + 12, 0, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${Math.max(top, 0)}px`;
}

function describe({ lane, row, index }, time, step, labels) {
  if (lane.kind === "chart") return describeValues(lane, time, step);
  const isWide = row && row.count(index) === 1 && row.end[index] - row.start[index] >= WIDE * step;
  if (lane.kind === "shares" && !isWide) return describeShares(lane, time, step, labels);
  return row ? describeSlice(row, index, labels[row.label[index]]) : [];
}

function describeSlice(row, i, { text, detail, inferred }) {
  const length = row.end[i] - row.start[i];
  const when = `${duration(length)}, from ${instant(row.start[i], Math.max(length / 100, 1))}`;
  const merged = row.count(i) > 1;
  return [
    merged ? `${counted(row.count(i), "event")} merged, covering ${percent(row.fill(i))}` : text,
    when,
    merged && `Longest: ${text}`,
    detail !== text && (detail.length > MAX_DETAIL ? `${detail.slice(0, MAX_DETAIL)}…` : detail),
    inferred && "Inferred, not recorded.",
  ];
}

function describeShares({ rows, extent }, time, step, labels) {
  if (time < extent[0] || time > extent[1]) return [];
  const idle = rows.map((row) => [labels[row.label[0]].text, row.columns(time, step, 1).share[0]]);
  const shares = [["GPU work", 1 - idle.reduce((sum, [, share]) => sum + share, 0)], ...idle];
  const lines = shares.filter(([, share]) => share > 0.001).map(([name, share]) => `${name}: ${percent(share)}`);
  return [`${duration(step)} from ${instant(time, step)}`, ...lines];
}

function describeValues({ series, unit }, time, step) {
  const lines = series.map(({ name, shape, time: times, value }) => {
    const i = firstAbove(times, time + (shape === "dots" ? 4 * step : 0)) - 1;
    const over = shape === "dots" ? time - times[i] > 4 * step : time > times.at(-1) + step;
    return i >= 0 && !over && value[i] !== null && `${name}: ${number(Number(value[i].toFixed(3)))} ${unit}`;
  });
  return lines.some(Boolean) ? [...lines, `at ${instant(time, step)}`] : [];
}
