// Draws a lane that plots a quantity.

function paintChart(painter, { series, limits: [low, high], unit, guide, note, top, height }) {
  const { pen, brushes, width } = painter;
  const y = (value) => top + height - ((value - low) / (high - low)) * height;
  for (const [value, shift] of [
    [high, 4],
    [low, -4],
  ]) {
    painter.box(brushes.colour("rule"), 1, 0, Math.round(y(value)), width, 1);
    painter.text(`${number(value)} ${unit}`, brushes.colour("muted"), -6, y(value) + shift, "right");
  }
  if (low < 0) painter.box(brushes.colour("rule"), 1, 0, Math.round(y(0)), width, 1);
  if (guide)
    for (let x = 0; x < width; x += 8) painter.box(brushes.colour("muted"), 1, x, Math.round(y(guide[0])), 4, 1);
  pen.save();
  pen.beginPath();
  pen.rect(0, top - 4, width, height + 8);
  pen.clip();
  for (const line of series) {
    Object.assign(pen, {
      fillStyle: brushes.colour(line.style),
      strokeStyle: brushes.colour(line.style),
      globalAlpha: 1,
    });
    const points = columnsOf(painter, line);
    if (line.shape === "dots") paintDots(pen, points, y);
    else paintSteps(pen, points, y, line.shape === "area" ? y(0) : null);
  }
  pen.restore();
  painter.fill = null; // restore() has put another fill in force
  paintCaption(painter, guide ? `- - ${guide[1]}` : "", note, top - 8);
}

/** The moments at which a chart has a value, as slices of no length. One from before `start` still holds there. */
function readingsOf({ series }, { start, end }) {
  const moments = series.flatMap(({ time, value, shape }) =>
    time.flatMap((at, i) => {
      const holdsAtStart = shape !== "dots" && time[i + 1] > start;
      return value[i] !== null && (at >= start || holdsAtStart) && at <= end ? Math.max(at, start) : [];
    }),
  );
  const times = Float64Array.from(new Set(moments)).sort();
  return new Row(times, times);
}

/** Above the chart, where no line crosses it. On a narrow screen the note keeps only what precedes its colon. */
function paintCaption(painter, guideName, note, y) {
  const { width, brushes, pen } = painter;
  const room = width - pen.measureText(guideName).width - 12;
  painter.text(guideName, brushes.colour("muted"), width - 2, y, "right");
  if (note) painter.text(painter.fitted(note, room, LINE)[0], brushes.colour("muted"), 0, y, "left", room);
}

/** The values in view and one on each side, gathered by the pixel column that they fall in. */
function columnsOf(painter, { time, value }) {
  const points = [];
  for (let i = Math.max(firstAbove(time, painter.from) - 1, 0); i < time.length; i++) {
    const x = Math.round(clamp(painter.x(time[i]), -8, painter.width + 8));
    if (points.at(-1)?.x !== x) points.push({ x, values: [] });
    points.at(-1).values.push(value[i]);
    if (x > painter.width) break;
  }
  return points;
}

function paintDots(pen, points, y) {
  const dots = points.flatMap(({ x, values }) => values.map((value) => [x, y(value)]));
  if (dots.length > 1000) return dots.forEach(([x, level]) => pen.fillRect(x - 1, level - 1, 2, 2));
  for (const [x, level] of dots) {
    pen.beginPath();
    pen.arc(x, level, 2.5, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** A value holds until the next, and null is a break. Rectangles draw several times faster than one jagged path. */
function paintSteps(pen, points, y, floor) {
  let held = null;
  points.forEach(({ x, values }, i) => {
    const levels = [held, ...values.map((value) => (value === null ? null : y(value)))].filter(
      (level) => level !== null,
    );
    const [upper, lower] = [Math.min(...levels), Math.max(...levels)];
    const length = (points[i + 1]?.x ?? x + 1) - x;
    if (levels.length) pen.fillRect(x - 0.5, upper - 0.75, 1.5, lower - upper + 1.5);
    held = values.at(-1) === null ? null : levels.at(-1);
    if (held === null) return;
    if (floor !== null) {
      pen.globalAlpha = 0.3;
      pen.fillRect(x, held, length, floor - held);
      pen.globalAlpha = 1;
    }
    if (length > 1) pen.fillRect(x, held - 0.75, length, 1.5);
  });
}
