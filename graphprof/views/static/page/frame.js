// Talks to the notebook or TensorBoard around this frame. embed.js and tensorboard.js are the other ends.

const inNotebook = "notebook" in document.body.dataset;
const tellParent = (message) => parent !== window && parent.postMessage(message, "*");
const reportHeight = () => tellParent({ graphprofHeight: Math.ceil(document.body.getBoundingClientRect().height) });

/** In a notebook the wheel belongs to the notebook until the reader has clicked this report. */
const ownsWheel = () => !inNotebook || document.body.classList.contains("clicked");

function followParent() {
  new ResizeObserver(reportHeight).observe(document.body);
  addEventListener("message", ({ source, data }) => {
    if (source !== parent || typeof data?.graphprofDark !== "boolean") return;
    const host = data.graphprofDark ? "dark" : "light";
    if (theme.host && theme.host !== host) theme.chosen = null; // switching the host's theme is the newer choice
    theme.host = host;
    theme.apply();
    reportHeight();
  });
  if (!inNotebook) return;
  sight.follow();
  addEventListener("pointerdown", () => document.body.classList.add("clicked"));
  addEventListener("focus", () => tellParent({ graphprofFocus: true }));
  addEventListener("blur", () => document.body.classList.remove("clicked"));
  addEventListener("keydown", (event) => {
    if (event.key.toLowerCase() !== "s" || !(event.ctrlKey || event.metaKey) || event.altKey) return;
    event.preventDefault();
    tellParent({ graphprofSave: { ctrlKey: event.ctrlKey, metaKey: event.metaKey, shiftKey: event.shiftKey } });
  });
}
