// Starts each trace's timeline, and follows the links that lead to a trace or into its timeline.

const timelines = [];

const sections = {
  current: null, // of several traces, the one that the reader last turned to
  started: null,
  loading: new Map(),

  start() {
    this.started = startTimelines(document);
    for (const section of document.querySelectorAll("details.trace")) {
      section.addEventListener("toggle", () => section.open && this.load(section));
      const turnTo = () => section.open && this.turnTo(section);
      for (const kind of ["pointerdown", "focusin", "wheel"]) section.addEventListener(kind, turnTo, { passive: true });
      section.firstElementChild.addEventListener("click", () => this.turnTo(section.open ? null : section));
    }
    document.addEventListener("click", ({ target }) => {
      const link = target.closest("[data-section], [data-device], [data-search]");
      if (link) this.follow(link);
    });
  },

  turnTo(section) {
    this.current = section;
    address.save();
  },

  /** The timeline that the keys move and the address describes. */
  timeline() {
    const scope = this.current ?? document.querySelector("details.trace[open]") ?? document;
    const root = scope.querySelector(".timeline");
    return root?.closest("details.trace:not([open])") ? undefined : root?.timeline;
  },

  async follow(link) {
    const { section, device, start, end, search, op, other } = link.dataset;
    if (section) await this.show("trace", section);
    const timeline = section
      ? this.timeline()
      : (link.closest("section") ?? document).querySelector(".timeline")?.timeline;
    if (!timeline || !(device || search)) return;
    const panel = timeline.panels.find(({ group }) => group.device === Number(device));
    if (search) timeline.search.findExactly(search, op, other);
    else if (start) timeline.reveal(Number(start), Number(end), panel);
    else panel?.fold(false);
    timeline.plot.focus({ preventScroll: true });
    timeline.scrollTo(panel ?? timeline.selection.slice?.panel);
  },

  /** Opens the section with this "rank", or with this place in the report's list of traces. False if there is none. */
  async show(key, value) {
    const section = [...document.querySelectorAll("details.trace")].find(({ dataset }) => dataset[key] === value);
    if (!section) return key === "rank" && document.querySelector("main > section")?.dataset.rank === value;
    Object.assign(section, { hidden: false, open: true });
    section.firstElementChild.focus({ preventScroll: true });
    this.turnTo(section);
    await this.load(section);
    section.scrollIntoView();
    return true;
  },

  closeAll() {
    for (const section of document.querySelectorAll("details.trace")) section.open = false;
    this.current = null;
  },

  /** A served page leaves most traces out, and fetches one when it is opened. */
  load(section) {
    if (section.dataset.url && !this.loading.has(section)) this.loading.set(section, this.fetchInto(section));
    return this.loading.get(section);
  },

  async fetchInto(section) {
    const status = section.lastElementChild;
    status.textContent = "Reading the trace…";
    try {
      const response = await fetch(section.dataset.url);
      const text = await response.text();
      if (!response.ok) throw new Error(text);
      status.outerHTML = text; // written and escaped by the server that wrote this page
    } catch (error) {
      const cause = error instanceof TypeError ? "The server did not answer." : error.message;
      status.textContent = `${cause} Close and open this section to try again.`;
      this.loading.delete(section);
      return;
    }
    await startTimelines(section);
  },
};

function startTimelines(scope) {
  const start = async (root) => {
    try {
      root.timeline = new Timeline(root, await decodeScene(root.querySelector("script").textContent), () =>
        address.save(),
      );
      timelines.push(root.timeline);
      reportHeight();
    } catch (error) {
      root.querySelector(".plot").textContent = `This browser could not draw the timeline: ${error.message}`;
      reportError(error);
    }
  };
  return Promise.all([...scope.querySelectorAll(".timeline")].map(start));
}
