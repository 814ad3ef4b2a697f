// Runs in the notebook's own page, as the frame's load handler. Until it has, the static picture stands in.
const frame = this;
// A frame that is put back into the page loads again, and so runs this again.
frame.stopListening?.();
const sendTheme = () => {
  if (!frame.isConnected) return frame.stopListening();
  const [red, green, blue] =
    getComputedStyle(frame.parentNode)
      .color.match(/[\d.]+/g)
      ?.map(Number) ?? [];
  frame.contentWindow.postMessage({ graphprofDark: red + green + blue > 384 }, "*");
};
const listen = ({ source, data }) => {
  if (!frame.isConnected) return frame.stopListening();
  if (source !== frame.contentWindow) return;
  if (data?.graphprofHeight > 0) {
    frame.style.height = `${data.graphprofHeight}px`;
    frame.previousElementSibling.style.display = "none";
  }
  // Focus inside a frame raises no event outside it, so JupyterLab would go on taking another notebook for the open one.
  if (data?.graphprofFocus || data?.graphprofSave) frame.dispatchEvent(new FocusEvent("focus"));
  // Keys pressed in a frame never reach the page, so the one that saves is pressed again. It is pressed on the body:
  // a notebook that sees a key takes the focus, and the next keys that were meant for the report would edit its cells.
  if (data?.graphprofSave) {
    const { ctrlKey, metaKey, shiftKey } = data.graphprofSave;
    const press = { key: "s", code: "KeyS", keyCode: 83, ctrlKey, metaKey, shiftKey, bubbles: true, cancelable: true };
    if (ctrlKey || metaKey) document.body.dispatchEvent(new KeyboardEvent("keydown", press));
  }
};
// Jupyter and VS Code both change an attribute of the body when their theme changes, and their colours soon after.
const themes = new MutationObserver(() => setTimeout(sendTheme, 300));
themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
const listening = new AbortController();
const { signal } = listening;
window.addEventListener("message", listen, { signal });
// A frame is not told when the page around it scrolls, and its details must follow the window's edge.
const sendMoved = () =>
  frame.isConnected ? frame.contentWindow.postMessage({ graphprofMoved: true }, "*") : frame.stopListening();
for (const kind of ["scroll", "resize"])
  window.addEventListener(kind, sendMoved, { capture: true, passive: true, signal });
frame.stopListening = () => {
  themes.disconnect();
  listening.abort();
};
sendTheme();
