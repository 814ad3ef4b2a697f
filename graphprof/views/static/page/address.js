// Keeps the view in the address, so that it survives a reload and can be sent on.

const ADDRESS_PAUSE = 300; // ms between two writes; browsers refuse a page that rewrites its address too often

const address = {
  applied: null, // the address that the page shows; until it is the present one, writing would erase that
  astray: document.querySelector(".astray"),
  resting: false,
  due: false,

  save() {
    if (this.applied !== location.hash || inNotebook) return;
    if ((this.due = this.resting)) return;
    const { rank, trace } = sections.current?.dataset ?? {};
    const state = { rank, trace: !rank && trace, ...sections.timeline()?.state(), theme: theme.chosen };
    const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
    const text = String(query).replaceAll("%2C", ",");
    // An address that leads nowhere stays, with its notice, until the reader turns to something that is there.
    if (!this.astray.hidden && !Object.entries(state).some(([key, value]) => value && key !== "theme")) return;
    this.astray.hidden = true;
    if (text === location.hash.slice(1)) return;
    history.replaceState(null, "", text ? `#${text}` : location.pathname + location.search);
    this.applied = location.hash;
    tellParent({ graphprofAddress: text });
    this.resting = true;
    setTimeout(() => {
      this.resting = false;
      if (this.due) this.save();
    }, ADDRESS_PAUSE);
  },

  async restore() {
    const { hash } = location;
    this.applied = null;
    const state = Object.fromEntries(new URLSearchParams(hash.slice(1)));
    theme.chosen = ["light", "dark"].includes(state.theme) ? state.theme : null;
    theme.apply();
    await sections.started;
    const key = ["rank", "trace"].find((each) => state[each]);
    const found = !key || (await sections.show(key, state[key]));
    if (hash !== location.hash) return; // another was pasted meanwhile
    this.astray.hidden = found;
    if (found) sections.timeline()?.restore(state);
    else this.sayMissing(`${key} ${state[key]}`);
    this.applied = hash;
  },

  /** No other trace is left open, since it could be taken for the one that was asked for. */
  sayMissing(name) {
    const isOfOne = !document.querySelector("details.trace");
    const instead = isOfOne ? "What follows is another trace." : "Choose one of those below.";
    this.astray.textContent = `The address names ${name}, which this page does not hold. ${instead}`;
    sections.closeAll();
    sections.timeline()?.restore({});
    scrollTo(0, 0);
  },
};
