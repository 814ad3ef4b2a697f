// Wheel, pointer, keys and buttons.

const ZOOM_STEP = 2;
const PAN_STEP = 0.2; // of the view
const DRAG_AFTER = { mouse: 4, pen: 4, touch: 10 }; // px; a press that moves less is a click
const NEAR_ENOUGH = { mouse: 2, pen: 2, touch: 10 }; // px from a slice, for a click to pick it

const ACTIONS = {
  in: (timeline) => timeline.zoom(1 / ZOOM_STEP),
  out: (timeline) => timeline.zoom(ZOOM_STEP),
  left: (timeline) => timeline.pan(-PAN_STEP * (timeline.to - timeline.from)),
  right: (timeline) => timeline.pan(PAN_STEP * (timeline.to - timeline.from)),
  home: (timeline) => timeline.showAll(),
  search: ({ search }) => search.box?.focus(),
  fit: (timeline) => timeline.selection.stretch && timeline.zoomTo(timeline.selection.stretch),
  measure: ({ selection, from, to }) => selection.measure(from, to),
  previousStep: (timeline) => timeline.strip?.jump(-1),
  nextStep: (timeline) => timeline.strip?.jump(1),
  previous: ({ selection }) => selection.moveAlong(-1),
  next: ({ selection }) => selection.moveAlong(1),
  above: ({ selection }) => selection.moveAcross(-1),
  below: ({ selection }) => selection.moveAcross(1),
  enter: ({ search, selection }, { shiftKey }) =>
    search.highlight ? search.next(shiftKey ? -1 : 1) : selection.moveAlong(0),
};

const KEYS = {
  w: "in",
  "+": "in",
  "=": "in",
  s: "out",
  "-": "out",
  a: "left",
  d: "right",
  0: "home",
  "/": "search",
  f: "fit",
  m: "measure",
  "[": "previousStep",
  "]": "nextStep",
  ",": "previous",
  ".": "next",
  Enter: "enter",
};
// Elsewhere on the page these scroll it, so they work only inside the timeline.
const INSIDE_KEYS = { ArrowUp: "in", ArrowDown: "out", ArrowLeft: "left", ArrowRight: "right", Home: "home" };
const SELECTION_KEYS = { ArrowUp: "above", ArrowDown: "below", ArrowLeft: "previous", ArrowRight: "next" };

function pressKey(timeline, event) {
  const { target } = event;
  // Many keyboards need AltGr for [ and ], and Windows reports that key as Ctrl and Alt.
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (event.key === "Escape") {
    if (target.matches("input")) timeline?.plot.focus({ preventScroll: true }); // where the other keys work
    return timelines.forEach((each) => each.clear());
  }
  if (!timeline || target.matches("input") || isShortcut) return;
  if (event.key === "Enter" && target.matches("button, summary, a")) return;
  const inside = timeline.root.contains(target)
    ? { ...INSIDE_KEYS, ...(timeline.selection.slice && SELECTION_KEYS) }
    : {};
  const action = ACTIONS[inside[event.key] ?? KEYS[event.key] ?? KEYS[event.key.toLowerCase()]];
  if (!action) return;
  event.preventDefault();
  action(timeline, event);
  if (timeline.selection.slice && !timeline.root.contains(document.activeElement))
    timeline.plot.focus({ preventScroll: true });
}

function connectControls(timeline) {
  for (const control of timeline.root.querySelectorAll("[data-action]")) {
    control.addEventListener("click", () => ACTIONS[control.dataset.action](timeline));
  }
  timeline.plot.addEventListener("wheel", (event) => turnWheel(timeline, event), { passive: false });
  timeline.plot.addEventListener("focusin", ({ target }) => {
    if (target.matches(".panel :focus-visible")) timeline.scrollToPart(target);
  });
  connectDrag(timeline, timeline.axis, (event) => event.pointerType !== "touch");
  for (const panel of timeline.panels) connectPanel(timeline, panel);
}

function turnWheel(timeline, event) {
  const time = timeline.timeAt(event);
  const [across, down] = [event.deltaX, event.deltaY].map((delta) => (event.deltaMode ? delta * 30 : delta));
  const sideways = event.shiftKey || Math.abs(across) > Math.abs(down);
  const zoomedOut = timeline.to - timeline.from >= timeline.opening.end - timeline.opening.start - 1;
  // Over the lane titles, or with the whole trace in view, the wheel still scrolls the page.
  if (!ownsWheel() || time < timeline.from || (!sideways && down > 0 && zoomedOut)) return;
  // A wheel event cannot be cancelled while the page is already scrolling, and the timeline merely passes by.
  if (event.isTrusted && !event.cancelable) return;
  event.preventDefault();
  if (sideways) timeline.pan((across || down) * timeline.step);
  else timeline.zoom(Math.exp(clamp(down, -300, 300) * (event.ctrlKey ? 0.01 : 0.003)), time);
}

function connectPanel(timeline, panel) {
  const { canvas } = panel;
  const hit = (event, slack) =>
    timeline.timeAt(event) < timeline.from
      ? {}
      : panel.pickAt(timeline.timeAt(event), event.offsetY, slack * timeline.step);
  const click = (event) => {
    const slice = hit(event, NEAR_ENOUGH[event.pointerType] ?? NEAR_ENOUGH.mouse);
    timeline.tip.hidden = true; // the inspector says it all, and the tip would cover the line to the launch
    if (slice.row) timeline.selection.pick(slice);
    else timeline.selection.clear();
  };
  connectDrag(
    timeline,
    canvas,
    (event) => event.pointerType === "touch" || event.shiftKey || event.button === 1,
    click,
  );
  canvas.addEventListener("pointermove", (event) => event.buttons || showDetails(timeline, panel, event));
  canvas.addEventListener("pointerleave", () => (timeline.tip.hidden = timeline.cursor.hidden = true));
  canvas.addEventListener("dblclick", () =>
    timeline.selection.stretch ? timeline.zoomTo(timeline.selection.stretch) : timeline.showStretch(timeline.opening),
  );
}

/** A drag pans where `pans(event)` says so, and otherwise measures a range. */
function connectDrag(timeline, canvas, pans, click = () => {}) {
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    if (event.button === 1) event.preventDefault(); // or the browser would start scrolling by itself
    press = {
      time: clamp(timeline.timeAt(event), timeline.from, timeline.to),
      x: event.clientX,
      pans: pans(event),
      dragged: false,
    };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (
      !press ||
      !(press.dragged ||= Math.abs(event.clientX - press.x) >= (DRAG_AFTER[event.pointerType] ?? DRAG_AFTER.mouse))
    )
      return;
    timeline.tip.hidden = timeline.cursor.hidden = true;
    const time = timeline.timeAt(event);
    if (press.pans) return timeline.pan(press.time - time);
    const end = clamp(time, timeline.from, timeline.to);
    timeline.selection.measure(Math.min(press.time, end), Math.max(press.time, end));
  });
  canvas.addEventListener("pointerup", (event) => press && !press.dragged && event.button === 0 && click(event));
  canvas.addEventListener("lostpointercapture", () => (press = null));
}
