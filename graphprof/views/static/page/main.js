// Brings the page to life.

theme.start();
if (parent !== window) followParent();
sections.start();
address.restore();
addEventListener("hashchange", () => address.restore());
addEventListener("keydown", (event) => pressKey(sections.timeline(), event));
document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-perfetto]")) openInPerfetto(target);
  if (target.matches(".sort")) sortBy(target.parentNode);
});
