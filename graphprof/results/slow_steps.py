"""Steps that took far longer than usual, in a trace or in a watched job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SlowStep:
    step: int  # counted from 0
    ns: int
    usual_ns: int
    cause: str  # a key of SLOW_CAUSES
    where: str  # such as "train.py:5 (flush)"; empty where nothing shows the place


@dataclass(frozen=True)
class TracedSlowStep(SlowStep):
    start_ns: int
    end_ns: int
    name: str = ""  # the trace's own, where it tells this step from the others


# Each completes "the step took 9x as long, ...". The first keys are those of results/causes.py.
SLOW_CAUSES = {
    "compute": "in GPU work",
    "copy": "in copies",
    "exposed_comm": "in collectives",
    "graph_hidden": "in a graph's loop",
    "dataloader": "waiting for the data loader",
    "queued": "with work that was launched and did not start",
    "sync": "after waiting for the GPU",
    "launch": "launching work",
    "allocator": "getting memory from the driver",
    "compile": "compiling",
    "gc": "collecting garbage",
    "cpu_op": "in ops on the CPU",
    "stall": "stalled inside an op",
    "python": "in Python",
    "warmup": "in first-time work",
    "throttle": "at a lower clock",
    "gpu": "on the GPU or waiting for it",
    "ops": "inside torch",
    "code": "in the code, but in no one place",
    "unknown": "for a reason that was not seen",
}
