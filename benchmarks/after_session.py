"""A launch-bound step before and after it has been profiled. Needs a CUDA GPU.

    python benchmarks/after_session.py

Each way to record runs in a process of its own. A host's speed drifts by more than the target, so the step is timed in
turns with the same model on the CPU, which CUPTI does not slow, and the ratio is of the one over the other. Exits 1 if
a way leaves the step over 3% longer. The last two rows are controls.
"""

import functools
import glob
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import timeit

MOST_SLOWDOWN = 1.03
TURNS = 300
NOTHING, STAYS = "nothing", "session, TEARDOWN_CUPTI=0"
WAYS = "session", "attach", "run --trace"


def measure(way, folder):
    import torch

    import graphprof

    def chain(device):
        model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(100)]).to(device).requires_grad_(False)
        return functools.partial(model, torch.randn(4, 8, device=device))

    torch.set_num_threads(1)
    step, on_cpu = chain("cuda"), chain("cpu")

    def timed():
        """The step in ms, and over the step on the CPU."""
        pairs = [[timeit.timeit(each, number=1) for each in (step, on_cpu)] for _ in range(TURNS)]
        return statistics.median(gpu * 1e3 for gpu, _ in pairs), statistics.median(gpu / cpu for gpu, cpu in pairs)

    def session():
        with graphprof.session(folder, steps=2) as recording:
            for _ in range(6):
                step()
                recording.step()
        return recording.report.traces[0].session.unprofiled_step_ns / 1e6

    timed()
    before, stored = timed(), []
    if way == "attach":
        with graphprof.attach(), torch.profiler.profile():
            step()
    elif way == "run --trace":
        os.kill(os.getpid(), signal.SIGRTMAX - 1)
        while not glob.glob(f"{folder}/*.gz"):
            step()
    elif way != NOTHING:
        stored = [session(), session()]
    print(json.dumps([before, timed(), stored]))


def main():
    print(f"{'Recorded by':26} Before    After     Ratio  The steps that two sessions stored")
    ratios = {}
    for way in (*WAYS, NOTHING, STAYS):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, way, folder]
            if way == "run --trace":
                options = ["--trace", folder, "--on-signal", "--duration", "0.1"]
                command = [sys.executable, "-m", "graphprof", "run", *options, "--", *command]
            variables = {**os.environ, **({"TEARDOWN_CUPTI": "0"} if way == STAYS else {})}
            before, after, stored = json.loads(subprocess.check_output(command, env=variables))
        ratios[way] = after[1] / before[1]
        later = ", ".join(f"{ms:.3f} ms" for ms in stored)
        print(f"{way:26} {before[0]:.3f} ms  {after[0]:.3f} ms  {ratios[way]:.3f}  {later}")
    return any(ratios[way] > MOST_SLOWDOWN for way in WAYS)


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[1:]) if sys.argv[1:] else main())
