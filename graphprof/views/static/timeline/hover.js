// The details that follow the pointer.

const MAX_DETAIL = 160; // characters; a templated kernel's name can fill a screen, and a click shows it whole

const shortened = (text) => (text.length > MAX_DETAIL ? `${text.slice(0, MAX_DETAIL)}…` : text);

function showDetails(timeline, panel, event) {
  const { step } = timeline;
  const time = timeline.timeAt(event);
  const hit = time < timeline.from ? {} : panel.at(time, event.offsetY, NEAR_ENOUGH.mouse * step);
  timeline.cursor.hidden = time < timeline.from;
  timeline.cursor.style.left = `${event.offsetX}px`;
  showTip(timeline, hit.lane ? describe(hit, time, step, timeline.scene.labels) : [], event);
}

function showTip({ tip }, lines, event) {
  const [title, ...rest] = lines.filter(Boolean);
  tip.hidden = !title;
  if (!title) return;
  tip.replaceChildren(element("strong", "", title), ...rest.map((line) => element("div", "", line)));
  const below = event.clientY + 16;
  const top = below + tip.offsetHeight < innerHeight - sight.below ? below : event.clientY - tip.offsetHeight - 10;
  tip.style.left = `${clamp(event.clientX + 12, 0, document.documentElement.clientWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${Math.max(top, sight.above)}px`;
}

function describe({ lane, row, index }, time, step, labels) {
  if (lane.kind === "chart") return describeValues(lane, time, step);
  const isWide = row && row.count(index) === 1 && row.end[index] - row.start[index] >= WIDE * step;
  if (lane.kind === "shares" && !isWide) return describeShares(lane, time, step, labels);
  return row ? describeSlice(row, index, labels[row.label[index]]) : [];
}

function describeSlice(row, i, { text, name, facts, remarks, inferred }) {
  const length = row.end[i] - row.start[i];
  const when = `${duration(length)}, from ${instant(row.start[i], Math.max(length / 100, 1))}`;
  const merged = row.count(i) > 1;
  return [
    merged ? `${counted(row.count(i), "event")} merged, covering ${percent(row.fill(i))}` : text,
    when,
    merged && `Longest: ${text}`,
    name !== text && shortened(name),
    ...[...facts, ...row.rates(i)].map(([title, fact]) => `${title}: ${shortened(fact)}`),
    remarks[0]?.[1],
    inferred && "Inferred, not recorded.",
  ];
}

function describeShares(lane, time, step, labels) {
  const lines = splitByCause(lane, time, time + step, labels).map(([{ text }, ns]) => `${text}: ${percent(ns / step)}`);
  return lines.length ? [`${duration(step)} from ${instant(time, step)}`, ...lines] : [];
}

function describeValues(lane, time, step) {
  const lines = valuesAt(lane, time, step).map((fact) => fact.join(": "));
  return lines.length ? [...lines, `at ${instant(time, step)}`, lane.note] : [];
}

/** [name, text] for each of a chart's series that has a value at this time. `step` is ns to a pixel. */
function valuesAt({ series, unit }, time, step) {
  return series.flatMap(({ name, shape, time: times, value }) => {
    const i = firstAbove(times, time + (shape === "dots" ? 4 * step : 0)) - 1;
    const over = shape === "dots" ? time - times[i] > 4 * step : time > times.at(-1) + step;
    return i >= 0 && !over && value[i] !== null ? [[name, `${number(Number(value[i].toFixed(3)))} ${unit}`]] : [];
  });
}
