// The chart of memory. It shows the same stretch of time as the timeline above it, and a click lists what was alive.

const LISTED_HOLDERS = 10;
const CHART_WIDTH = 100000; // in the picture's own units
const CHART_HEIGHT = 1000;

function byteSize(bytes) {
  const power = clamp(Math.floor(Math.log2(bytes / 0.9995) / 10), 0, 4);
  const value = bytes / 1024 ** power;
  return `${grouped(value < 99.95 ? Number(value.toPrecision(3)) : Math.round(value))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** `changes` are pairs of a moment and the value from then on. */
const valueAt = (changes, moment) => changes.findLast(([from]) => from <= moment)?.[1] ?? 0;

class MemoryChart extends HTMLElement {
  connectedCallback() {
    const changes = JSON.parse(this.dataset.times);
    this.times = Array.from({ length: Number(this.dataset.moments) }, (_, moment) => valueAt(changes, moment));
    this.unit = Number(this.dataset.span) / CHART_WIDTH; // ns
    this.offset = Number(this.dataset.offset ?? 0);
    this.picture = this.querySelector("svg");
    this.moment = -1;
    this.picture.addEventListener("click", ({ clientX }) => {
      const [box, view] = [this.picture.getBoundingClientRect(), this.picture.viewBox.baseVal];
      const time = (view.x + ((clientX - box.left) / box.width) * view.width) * this.unit;
      this.choose(this.times.findLastIndex((each) => each <= time));
    });
    this.picture.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.stopPropagation(); // or the timeline would move its own selection
      event.preventDefault();
      this.choose(this.moment + step);
    });
    const timeline = this.dataset.offset && this.closest("section").querySelector(".timeline");
    if (timeline) new MutationObserver(() => this.follow(timeline)).observe(timeline, { attributeFilter: ["data-to"] });
    if (timeline) new ResizeObserver(() => this.align(timeline.querySelector(".plot"))).observe(timeline);
  }

  align(plot) {
    const [own, other] = [this.getBoundingClientRect(), plot.getBoundingClientRect()];
    this.firstElementChild.style.marginInline = `${other.left - own.left}px ${own.right - other.right}px`;
  }

  follow(timeline) {
    const [from, to] = [Number(timeline.dataset.from), Number(timeline.dataset.to)];
    const [left, width] = [(from - this.offset) / this.unit, (to - from) / this.unit];
    this.picture.setAttribute("viewBox", `${left} 0 ${width} ${CHART_HEIGHT}`);
    this.style.setProperty("--gutter", timeline.querySelector(".plot").style.getPropertyValue("--gutter"));
  }

  choose(moment) {
    this.moment = clamp(moment, 0, this.times.length - 1);
    const time = this.times[this.moment];
    this.querySelector(".moment").setAttribute("d", `M${time / this.unit} 0V${CHART_HEIGHT}`);
    for (const cell of this.querySelectorAll("[data-sizes]")) {
      cell.bytes = valueAt((cell.changes ??= JSON.parse(cell.dataset.sizes)), this.moment);
      cell.textContent = byteSize(cell.bytes);
    }
    const table = this.querySelector("table");
    const rows = [...table.rows].sort((one, other) => other.cells[0].bytes - one.cells[0].bytes);
    rows.forEach((row, place) => (row.hidden = place >= LISTED_HOLDERS || !row.cells[0].bytes));
    table.tBodies[0].append(...rows);
    table.hidden = false;
    this.querySelector("[role=status]").textContent =
      `Sizes are at ${duration(time + this.offset)}. The largest allocations that were recorded and alive then:`;
  }
}

customElements.define("memory-chart", MemoryChart);
