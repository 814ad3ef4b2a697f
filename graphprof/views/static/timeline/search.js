// Finds whatever the page names: kernels, ops, modules, source lines, steps and causes.

class Search {
  constructor(timeline, root) {
    Object.assign(this, { timeline, text: "", highlight: null, current: null });
    this.box = root.querySelector("input[type=search]");
    this.status = root.querySelector(".found");
    this.box?.addEventListener("input", () => this.find(this.box.value));
    this.box?.addEventListener("keydown", (event) => event.key === "Enter" && this.next(event.shiftKey ? -1 : 1));
  }

  find(text) {
    const { timeline } = this;
    if (!this.box) return;
    this.text = this.box.value = text;
    const query = text.trim().toLowerCase();
    this.highlight = this.current = null;
    if (query) {
      const wanted = Uint8Array.from(timeline.scene.labels, matcher(query));
      this.highlight = new Highlight(timeline.places, ({ row }) => row.marks(wanted));
      this.highlight.dimmed.add("slices").add("calls");
      if (!this.highlight.rows.size) this.highlight.dimmed.add("work");
    }
    this.status.textContent = query ? this.summary() : "";
    if (timeline.selection.launched) timeline.selection.clear(); // its highlight would hide this one
    timeline.redraw();
  }

  /** For a click on a name: the view goes to a match, unless it holds one already. */
  findExactly(name, op, otherName) {
    this.timeline.selection.clear();
    this.find(exactly(name, op, otherName));
    for (const { panel, lane } of this.highlight.places) if (lane.kind === "work") panel.fold(false);
    if (!this.highlight.coversAny(this.timeline.from, this.timeline.to)) this.next(1);
  }

  /** Selects the match after (1) or before (-1) the last one shown, and zooms to it. */
  next(direction) {
    const { timeline, highlight } = this;
    const from = this.current ?? { time: direction > 0 ? timeline.from : timeline.to };
    const match = highlight?.beside(from, direction) ?? highlight?.beside({ time: -direction * Infinity }, direction);
    if (!match) return;
    this.current = match;
    timeline.selection.pick(match);
    timeline.zoomTo(timeline.selection.stretch, 3);
  }

  summary() {
    const { places } = this.highlight;
    const merged = this.timeline.places.some(({ row }) => row.counts);
    const sides = new Set(this.timeline.panels.map(({ group }) => group.side));
    const parts = [...sides].map((side) => {
      const found = tally(places.filter(({ panel }) => panel.group.side === side));
      return side ? `${side}: ${found || "none"}.` : `${found}.`;
    });
    const text = places.length ? `${parts.join(" ")} Enter goes to the next.` : "No match.";
    return merged ? `${text} There may be more: a merged block is found by its longest event only.` : text;
  }
}

/** Any part of a name matches. Between double quotes, only whole names do. A leading op:"name" keeps to that op and
 *  the work that has it as its innermost op, which is what the tables count under it. */
function matcher(query) {
  const [, op, rest] = query.match(/^(?:op:"(.+?)"(?: |$))?(.*)$/s);
  const whole = rest.match(/^"(.+)"$/s)?.[1].split('" "');
  const matches = (name) => (whole ? whole.includes(name) : name.includes(rest));
  return (label) => (!op || (label.caption || label.name).toLowerCase() === op) && namesOf(label).some(matches);
}

function exactly(name, op, otherName) {
  const names = [name !== op && name, otherName].filter(Boolean).map((each) => `"${each}"`);
  return [...(op ? [`op:"${op}"`] : []), ...names].join(" ");
}

/** In lower case, and worked out at the first search. */
function namesOf(label) {
  label.names ??= [label.text, label.name, label.kind, ...label.aliases, ...label.facts.map(([, text]) => text)].map(
    (name) => name.toLowerCase(),
  );
  return label.names;
}

const NOUNS = { work: "GPU event", host: "host event", shares: "time span", steps: "step", other: "marked region" };

function tally(places) {
  const nounOf = ({ lane, band }) =>
    band ? "other" : lane.thread !== null ? "host" : lane.kind in NOUNS ? lane.kind : "other";
  const parts = Object.entries(NOUNS).map(([kind, noun]) => {
    const mine = places.filter((place) => nounOf(place) === kind);
    const count = sum(mine.map(({ count }) => count));
    // Host events nest, so their times do not add up.
    const timed = kind !== "host" && mine.every(({ row }) => !row.counts);
    return count && counted(count, noun) + (timed ? `, ${duration(sum(mine.map(({ total }) => total.at(-1))))}` : "");
  });
  // A region, or an op drawn above its kernel, repeats what has been counted already.
  const [other] = parts.splice(-1);
  return parts.filter(Boolean).join("; ") || other;
}
