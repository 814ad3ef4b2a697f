"""Records one of the samples made under attach(graphs=True), and prints its step time with no profiler.

python benchmarks/named_samples.py {named-train,named-decode,quadrants-loop} FOLDER
"""

import gzip
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

import graphprof

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS / "capture" / "graphs" / "programs"), str(TESTS / "switches" / "programs")]

# graphprof times the steps that the schedule waits in, and stores their median as the step with no profiler.
WAIT_STEPS = 12
# The profiler's own first steps are slow.
WARM_UP_STEPS = 2


def make_step(name):
    if name == "quadrants-loop":
        import solver

        solver.SIZE, solver.ITERATIONS = 1 << 20, 200
        return solver.make(), 2
    import workloads

    return (
        (workloads.compiled_training(batch=(32, 1024)), 4)
        if name == "named-train"
        else (workloads.static_cache_decode(), 1)
    )


def timed(step):
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def without_machine(text):
    """The trace with no host name or GPU id, and with paths cut to their last folder."""
    text = re.sub(r'"/(?:[^"/]+/)*([^"/]+/[^"/]+)"', r'"\1"', text)
    trace = json.loads(re.sub(r"GPU-[0-9a-f-]{36}", "", text))
    for key in ("host_name", "traceName", "trace_id"):
        trace.pop(key, None)
    return json.dumps(trace, separators=(",", ":"))


def main(name, folder):
    graphprof.attach(graphs=True)
    step, steps = make_step(name)
    print(f"{name}: {1000 * statistics.median([timed(step) for _ in range(30)][-10:]):.3f} ms a step with no profiler")
    schedule = torch.profiler.schedule(wait=WAIT_STEPS, warmup=WARM_UP_STEPS, active=steps)
    with torch.profiler.profile(schedule=schedule) as profile:
        for number in range(WAIT_STEPS + WARM_UP_STEPS + steps):
            if number:
                profile.step()
            timed(step)
    with tempfile.TemporaryDirectory() as scratch:
        profile.export_chrome_trace(str(path := Path(scratch) / "trace.json"))
        (Path(folder) / f"{name}.json.gz").write_bytes(
            gzip.compress(without_machine(path.read_text()).encode(), mtime=0)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
