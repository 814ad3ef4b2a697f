"""Writes the trace that a small imagined program would leave, so that a test knows the right answer. Times are us."""

import contextlib
import gzip
import json

import graphprof

LAUNCH = 5  # a launch call's length
LATENCY = 2  # from the call's end to the kernel's start on an idle GPU


class Program:
    def __init__(self, **top_level):
        self.events, self.top_level = [], {"cuda_driver_version": 13000, **top_level}
        self.now, self.free, self.id, self.device = 1000, {}, 0, 0

    def event(self, cat, name, start, length, tid=1, pid=100, **args):
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": args}
        )

    def call(self, name, length=LAUNCH, recorded=True):
        self.id += 1
        if recorded:
            self.event("cuda_runtime", name, self.now, length, correlation=self.id)
        self.now += length

    def work(self, name, length, stream=7, wait=0, grid=1, cat="kernel", recorded=True):
        """GPU work of the latest call."""
        lane = (self.device, stream)
        start = max(self.now + LATENCY, self.free.get(lane, 0)) + wait
        if recorded:
            sizes = {"grid": [grid, 1, 1], "block": [128, 1, 1]}
            where = {"device": self.device, "stream": stream, "correlation": self.id}
            self.event(cat, name, start, length, stream, self.device, **where, **sizes)
        self.free[lane] = start + length

    def kernel(self, name, length, op=None, shapes=None, **options):
        with self.inside(op, "cpu_op", **{"Input Dims": shapes} if shapes else {}) if op else contextlib.nullcontext():
            self.call("cudaLaunchKernel")
            self.work(name, length, **options)

    def replay(self, *kernels, recorded=True, wait=0, stream=7):
        """Each kernel is (name, length), or (name, length, options)."""
        self.call("cudaGraphLaunch", recorded=recorded)
        for name, length, *options in kernels:
            self.work(name, length, **{"stream": stream, "wait": wait, **(options[0] if options else {})})
            wait = 0

    def sync(self):
        self.call("cudaDeviceSynchronize", max(max(self.free.values()) - self.now, 0) + LAUNCH)

    def wait(self, length):
        self.now += length

    @contextlib.contextmanager
    def inside(self, name, cat="user_annotation", **args):
        start = self.now
        self.now += 1
        yield
        self.now += 1
        self.event(cat, name, start, self.now - start, **args)

    def clock(self, mhz, reasons=lambda ms: 0, every_ms=20, start_ms=-200, end_ms=None, power=None):
        """Counters as a session stores them. Each argument is a function of ms since the program began."""
        end_ms = (max(self.free.values()) - 1000) // 1000 + 200 if end_ms is None else end_ms
        columns = {"SM clock (MHz)": mhz, "Throttle reasons (NVML mask)": reasons, "Power (W)": power}
        columns["Power limit (W)"] = power and (lambda ms: 700)
        for ms in range(start_ms, int(end_ms), every_ms):
            for name, value in columns.items():
                if value:
                    counter = {"ph": "C", "cat": "graphprof_clock", "name": name, "pid": self.device}
                    self.events.append({**counter, "ts": 1000 + ms * 1000, "args": {"value": value(ms)}})

    def save(self, path):
        # Kineto's times are never negative, and counters begin before the program.
        events = [{**event, "ts": round(event["ts"] + 10**7, 3)} for event in self.events]
        path.write_text(json.dumps({**self.top_level, "traceEvents": events}))
        return path

    def report(self, folder):
        return graphprof.analyze(self.save(folder / "trace.json")).traces[0]

    def gpu(self, folder):
        return self.report(folder).devices[0]


def traced(step, folder, steps=6, **top_level):
    """The report of a program that runs `step(program, number)` in each marked step."""
    program = Program(**top_level)
    for number in range(steps):
        with program.inside(f"ProfilerStep#{number}"):
            step(program, number)
    return program.report(folder)


def edited(source, target, edit):
    """A real trace after `edit` has changed its parsed form."""
    trace = json.loads(gzip.decompress(source.read_bytes()))
    edit(trace)
    target.write_text(json.dumps(trace))
    return target


def regions(device, kind):
    return [region for region in device.regions if region.kind == kind]


def main_cause(device):
    return max(device.gap_ns, key=device.gap_ns.get)
