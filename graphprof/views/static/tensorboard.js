// The graphprof tab in TensorBoard: a run and worker picker above a frame that shows the report.

const STYLE = `
  body { display: flex; flex-direction: column; height: 100vh; margin: 0; font: 13px system-ui, sans-serif; }
  body { color: CanvasText; background: Canvas; }
  nav { display: flex; flex-wrap: wrap; gap: 6px 16px; align-items: center; padding: 8px 16px; border-bottom: 1px solid #8884; }
  select { max-width: 36vw; margin-left: 6px; }
  select, button { font: inherit; padding: 2px 6px; }
  iframe { flex: 1; border: 0; }
  p { margin: 24px 16px; font-size: 14px; overflow-wrap: anywhere; }
`;
const NO_ANSWER = "TensorBoard did not answer. Start it again, then press Refresh.";
const NO_TRACE = "The logdir holds no trace yet. Record one into it with graphprof.session(LOGDIR).";
const PREFIX = "p.graphprof."; // TensorBoard leaves the part of its address that starts like this to the plugin

const make = (name, properties, ...children) => {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
};

/** The choice of run, worker and view, kept in TensorBoard's own address: "#graphprof&p.graphprof.run=A". */
const address = {
  parts: () => parent.location.hash.slice(1).split("&"),
  isOurs: () => ["", "graphprof"].includes(address.parts()[0]),

  read() {
    const pairs = [...new URLSearchParams(parent.location.hash.slice(1))].filter(([key]) => key.startsWith(PREFIX));
    return Object.fromEntries(pairs.map(([key, value]) => [key.slice(PREFIX.length), value]));
  },

  /** With `newEntry`, the browser's Back button returns to the choice before this one. */
  write(choice, newEntry = false) {
    if (!this.isOurs()) return;
    const others = this.parts()
      .slice(1)
      .filter((part) => !part.startsWith(PREFIX));
    const ours = Object.entries(choice).filter(([key, value]) => value || key === "worker");
    const hash = [
      "#graphprof",
      ...others,
      ...ours.map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`),
    ].join("&");
    const { history, location } = parent;
    history[newEntry ? "pushState" : "replaceState"](history.state, "", location.href.split("#")[0] + hash);
  },
};

/** Replaces the options. The first is selected where nothing is `chosen`, and none where what is chosen is not there. */
function offer(select, options, chosen) {
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (chosen !== undefined) select.value = chosen;
}

const tracesIn = (runs) => runs.flatMap(({ run, workers }) => workers.map(({ worker }) => `${run}/${worker}`));

/** Why `url` has no page, or "" if it has one. The server remembers the page, so that loading it next is quick. */
async function failureOf(url) {
  try {
    return (await fetch(url, { method: "HEAD" })).ok ? "" : await (await fetch(url)).text();
  } catch {
    return NO_ANSWER;
  }
}

class Tab {
  constructor() {
    [this.run, this.worker] = ["run", "worker"].map((id) => make("select", { id }));
    this.message = make("p", { role: "status" });
    this.refreshed = make("span", { role: "status" });
    Object.assign(this, { runs: [], frame: null, shown: {}, latest: 0 });
    const refresh = make("button", { onclick: () => this.refreshAndTell() }, "Refresh");
    const pickers = [make("label", {}, "Run", this.run), make("label", {}, "Worker", this.worker)];
    const nav = make("nav", {}, ...pickers, refresh, this.refreshed);
    document.head.append(make("style", {}, STYLE));
    document.body.append(nav, this.message);
    this.run.addEventListener("change", () => this.show({ run: this.run.value }, true));
    this.worker.addEventListener("change", () => this.show(this.choice(), true));
    addEventListener("message", ({ source, data }) => {
      if (source !== this.frame?.contentWindow || typeof data?.graphprofAddress !== "string") return;
      this.shown.view = data.graphprofAddress;
      address.write(this.shown);
    });
    parent.addEventListener("popstate", () => this.followAddress());
    new MutationObserver(() => this.sendTheme()).observe(parent.document.body, { attributeFilter: ["class"] });
    this.sendTheme();
  }

  choice() {
    return { run: this.run.value, worker: this.worker.value };
  }

  followAddress() {
    const wanted = { view: "", ...address.read() };
    const changed = ["run", "worker", "view"].some((key) => wanted[key] !== this.shown[key]);
    if (address.isOurs() && wanted.run && changed) this.refresh(); // a link may be to a trace that is newer than the list
  }

  sendTheme() {
    const dark = parent.document.body.classList.contains("dark-mode");
    document.documentElement.style.colorScheme = dark ? "dark" : "light";
    this.frame?.contentWindow.postMessage({ graphprofDark: dark }, location.origin);
  }

  /** Shows a message in place of the report. */
  say(text) {
    this.frame?.remove();
    this.frame = null;
    Object.assign(this.message, { textContent: text, hidden: false });
  }

  async refreshAndTell() {
    const before = new Set(tracesIn(this.runs));
    this.refreshed.textContent = "Looking…";
    const answered = await this.refresh();
    const traces = tracesIn(this.runs);
    const added = traces.filter((trace) => !before.has(trace)).length;
    const found = `${traces.length} ${traces.length === 1 ? "trace" : "traces"}, ${added || "none"} new`;
    this.refreshed.textContent = answered ? `Refreshed at ${new Date().toLocaleTimeString()}: ${found}.` : "";
  }

  /** Whether TensorBoard answered. */
  async refresh() {
    try {
      this.runs = await (await fetch("runs")).json();
    } catch {
      this.say(NO_ANSWER);
      return false;
    }
    const wanted = address.read();
    this.show(wanted.run ? wanted : this.shown);
    return true;
  }

  /** Fills the pickers, and returns what the logdir lacks of this choice, if anything. */
  choose(run, worker) {
    offer(
      this.run,
      this.runs.map((each) => [each.run, each.run]),
      run,
    );
    const workers = this.runs[this.run.selectedIndex]?.workers ?? [];
    const each = workers.map((one) => [one.worker, one.title]);
    if (workers.length > 1) offer(this.worker, [...each, ["", `All ${workers.length} together`]], worker);
    else offer(this.worker, each, worker || undefined);
    if (this.worker.selectedIndex >= 0) return "";
    if (!run) return NO_TRACE;
    const missing = workers.length ? `The run ${run} holds no trace ${worker}.` : `The logdir holds no run ${run}.`;
    return `${missing} Choose another, or press Refresh once it is there.`;
  }

  async show({ run, worker, view = "" }, newEntry = false) {
    const turn = ++this.latest;
    const missing = this.choose(run, worker);
    this.shown = { ...(missing ? { run, worker } : this.choice()), view };
    if (missing) return this.say(missing);
    address.write(this.shown, newEntry);
    this.say("Analysing…");
    const url = `report?${new URLSearchParams(this.choice())}`;
    const failure = await failureOf(url);
    if (turn !== this.latest) return; // the reader has chosen again meanwhile
    if (failure) return this.say(failure);
    // A new frame each time: a new address in the old one would add an entry to the browser's history.
    this.frame = make("iframe", { title: "graphprof report", src: `${url}#${view}`, onload: () => this.sendTheme() });
    this.message.hidden = true;
    document.body.append(this.frame);
  }
}

export async function render() {
  await new Tab().refresh();
}
