// How much of the page is in sight. In a notebook the frame is as tall as the page, and it is the notebook that scrolls.

const sight = {
  above: 0, // px of the frame that are out of sight
  below: 0,

  /** The greatest height that can be in sight at once. A frame that the window cuts off may be shown more of. */
  get most() {
    return inNotebook && !(this.above && this.below) ? Infinity : innerHeight - this.above - this.below;
  },

  follow() {
    const page = document.documentElement;
    const observer = new IntersectionObserver((entries) => {
      const { isIntersecting, intersectionRect } = entries.at(-1);
      if (!isIntersecting) return;
      this.above = Math.round(intersectionRect.top);
      this.below = Math.max(Math.floor(innerHeight - intersectionRect.bottom), 0);
      page.style.setProperty("--above", `${this.above}px`);
      page.style.setProperty("--below", `${this.below}px`);
    });
    // An observer reports when it starts, and not while the same share of a page slides by.
    const look = () => {
      observer.disconnect();
      observer.observe(page);
    };
    addEventListener("message", ({ source, data }) => source === parent && data?.graphprofMoved && look());
    for (const kind of ["resize", "pointerdown", "keydown"]) addEventListener(kind, look);
    look();
  },
};
