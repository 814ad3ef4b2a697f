// Brings the page to life: theme, timelines, and what links to them.

const timelines = [];

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  for (const timeline of timelines) timeline.recolour();
}

function followTheme() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  setTheme(preference.matches);
  preference.addEventListener("change", () => setTheme(preference.matches));
  document.querySelector(".theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
}

/** In a notebook or TensorBoard, the page around this frame sends its theme and is sent our height. */
function followParent() {
  new ResizeObserver(reportHeight).observe(document.body);
  addEventListener("message", ({ source, data }) => {
    if (source !== parent || typeof data?.graphprofDark !== "boolean") return;
    setTheme(data.graphprofDark);
    reportHeight();
  });
}

function reportHeight() {
  if (parent !== window) parent.postMessage({ graphprofHeight: Math.ceil(document.body.getBoundingClientRect().height) }, "*");
}

async function startTimeline(root) {
  const timeline = new Timeline(root, await decodeScene(root.querySelector("script").textContent));
  timelines.push((root.timeline = timeline));
  reportHeight();
  const link = (selector, act) => {
    for (const button of root.closest("section").querySelectorAll(selector)) {
      button.addEventListener("click", () => {
        act(button.dataset);
        timeline.plot.focus({ preventScroll: true });
        root.scrollIntoView({ block: "nearest" });
      });
    }
  };
  link("[data-start]", ({ start, end, device }) => {
    timeline.reveal(Number(start), Number(end), timeline.scene.groups.find((group) => group.device === Number(device)));
  });
  link("[data-search]", ({ search }) => timeline.search.find(search));
}

followTheme();
if (parent !== window) followParent();
for (const button of document.querySelectorAll("[data-perfetto]")) button.addEventListener("click", () => openInPerfetto(button));
for (const link of document.querySelectorAll("[data-section]")) {
  link.addEventListener("click", () => {
    const section = Object.assign(document.getElementById(link.dataset.section), { open: true });
    section.scrollIntoView();
  });
}
for (const root of document.querySelectorAll(".timeline")) {
  startTimeline(root).catch((error) => {
    root.querySelector(".plot").textContent = `This browser could not draw the timeline: ${error.message}`;
    throw error;
  });
}
