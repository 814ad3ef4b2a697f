// Wheel, drag, keys and buttons.

const ZOOM_STEP = 2;
const PAN_STEP = 0.2; // of the view

const ACTIONS = {
  in: (timeline) => timeline.zoom(1 / ZOOM_STEP),
  out: (timeline) => timeline.zoom(ZOOM_STEP),
  left: (timeline) => timeline.pan(-PAN_STEP * (timeline.to - timeline.from)),
  right: (timeline) => timeline.pan(PAN_STEP * (timeline.to - timeline.from)),
  home: (timeline) => timeline.home(),
  search: (timeline) => timeline.search.box?.focus(),
};

const KEYS = {
  w: "in", "+": "in", "=": "in", ArrowUp: "in",
  s: "out", "-": "out", ArrowDown: "out",
  a: "left", ArrowLeft: "left",
  d: "right", ArrowRight: "right",
  0: "home", Home: "home", Escape: "home",
  "/": "search",
};

function connectControls(timeline, root, plot) {
  for (const button of root.querySelectorAll("[data-action]")) {
    button.addEventListener("click", () => ACTIONS[button.dataset.action](timeline));
  }
  root.addEventListener("keydown", (event) => {
    const action = ACTIONS[KEYS[event.key]];
    if (!action || event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(timeline);
  });
  plot.addEventListener("wheel", (event) => turnWheel(timeline, event), { passive: false });
  for (const panel of timeline.panels) connectPointer(timeline, panel);
}

function turnWheel(timeline, event) {
  const time = timeline.timeAt(event);
  const [across, down] = [event.deltaX, event.deltaY].map((delta) => (event.deltaMode ? delta * 30 : delta));
  const sideways = event.shiftKey || Math.abs(across) > Math.abs(down);
  // Over the lane titles, or with the whole trace in view, the wheel still scrolls the page.
  if (time < timeline.from || (!sideways && down > 0 && timeline.to - timeline.from >= timeline.scene.span)) return;
  if (event.isTrusted && !event.cancelable) return; // the page is already scrolling, and has only passed under the pointer
  event.preventDefault();
  if (sideways) timeline.pan((across || down) * timeline.step);
  else timeline.zoom(Math.exp(clamp(down, -300, 300) * (event.ctrlKey ? 0.01 : 0.003)), time);
}

function connectPointer(timeline, panel) {
  const { canvas } = panel;
  let held = null; // the time under the pointer when it went down
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    held = timeline.timeAt(event);
    canvas.setPointerCapture(event.pointerId);
    showDetails(timeline, panel, event);
  });
  canvas.addEventListener("lostpointercapture", () => (held = null));
  canvas.addEventListener("pointermove", (event) => {
    if (held === null) showDetails(timeline, panel, event);
    else timeline.pan(held - timeline.timeAt(event));
  });
  canvas.addEventListener("pointerleave", () => (timeline.tip.hidden = timeline.cursor.hidden = true));
  canvas.addEventListener("dblclick", (event) => {
    const { row, index } = panel.at(timeline.timeAt(event), event.offsetY, timeline.step);
    if (row) timeline.reveal(row.start[index], row.end[index]);
    else timeline.home();
  });
}
