// Runs in the notebook's own page, as the frame's load handler. Until it has, the static picture stands in.
const frame = this;
const sendTheme = () => {
  const [red, green, blue] = getComputedStyle(frame.parentNode).color.match(/[\d.]+/g).map(Number);
  frame.contentWindow?.postMessage({ graphprofDark: red + green + blue > 384 }, "*");
};
if (!frame.listening) {
  frame.listening = true;
  window.addEventListener("message", ({ source, data }) => {
    if (source !== frame.contentWindow || !(data?.graphprofHeight > 0)) return;
    frame.style.height = `${data.graphprofHeight}px`;
    frame.previousElementSibling.style.display = "none";
  });
  // Jupyter and VS Code both change an attribute of the body when their theme changes.
  new MutationObserver(() => setTimeout(sendTheme, 300)).observe(document.body, {
    attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"],
  });
}
sendTheme();
