"""What a million allocation events add to the time of an analysis, beside a million ops. No GPU is needed.

python benchmarks/memory_cost.py [MILLIONS]...    # default: 0.1 1
"""

import pickle
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphprof

TARGET = 1.5  # times what as many ops add
LAYERS = 250
HEAD = '{"ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d, "ts": %d.125, "dur": %d.5, "args": {%s}}'
OP = '"External id": %d, "Sequence number": %d, "Input type": ["float"], "Input Dims": [[512, 512]], "Ev Idx": %d'
MEMORY = (
    '{"ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]", "pid": 9, "tid": 9, "ts": %d.125, "args": '
    '{"Total Reserved": 8524922880, "Total Allocated": %d, "Bytes": %d, "Device Id": 0, "Device Type": 1, "Addr": %d, '
    '"finished": false, "Ev Idx": %d}}'
)


def events(slots, extra):
    """Steps of a forward and a backward pass. Each slot is an op with a kernel, and holds ten `extra` events."""
    held = 1 << 30
    for slot in range(slots):
        now, (step, place) = 10**9 + 100 * slot, divmod(slot, 2 * LAYERS)
        layer, backward = min(place, 2 * LAYERS - 1 - place), place >= LAYERS
        name = "autograd::engine::evaluate_function: MulBackward0" if backward else "aten::mul"
        if not place:
            yield HEAD % ("user_annotation", f"ProfilerStep#{step}", 9, 9, now - 1, 200 * LAYERS - 1, "")
        yield HEAD % ("cpu_op", name, 9, 9, now, 90, OP % (slot, step * LAYERS + layer, slot))
        yield HEAD % ("cuda_runtime", "cudaLaunchKernel", 9, 9, now + 80, 5, f'"correlation": {slot + 1}')
        yield HEAD % ("kernel", "multiply", 0, 7, now + 90, 95, f'"device": 0, "stream": 7, "correlation": {slot + 1}')
        for number in range(10 * bool(extra)):
            if extra == "ops":
                yield HEAD % ("cpu_op", "aten::empty", 9, 9, now + 1 + 5 * number, 2, OP % (slot, -1, slot))
            else:
                held += (size := -4096 if backward else 4096)
                yield MEMORY % (now + 1 + 5 * number, held, size, (1 << 46) + 4096 * (10 * layer + number), slot)


def snapshot(count):
    frames = [{"filename": "train.py", "line": line, "name": "step"} for line in range(1, 31)]
    history = [
        {"action": action, "addr": 1 << 46, "size": 4096, "stream": 0, "time_us": number, "frames": frames[:]}
        for number in range(count // 3)
        for action in ("alloc", "free_requested", "free_completed")
    ]
    return pickle.dumps({"segments": [], "device_traces": [history]})


def seconds(path):
    """Of the CPU, on an executor, or another process would read half of the file."""
    times = []
    for _ in range(2):
        began = time.process_time()
        with ThreadPoolExecutor(1) as executor:
            report = graphprof.analyze(path, executor=executor)
        times.append(time.process_time() - began)
    return min(times), bool(report.traces[0].memory)


def main(sizes):
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        for millions in sizes:
            took = {}
            for extra in (None, "ops", "memory"):
                with path.open("w") as file:
                    file.write('{"traceEvents": [{}')
                    file.writelines(f",\n{event}" for event in events(round(millions * 100_000), extra))
                    file.write("]}")
                took[extra], has_memory = seconds(path)
                assert has_memory == (extra == "memory")
            ops, memory = took["ops"] - took[None], took["memory"] - took[None]
            worst = max(worst, memory / ops)
            print(f"{millions:g} million: ops add {ops:.2f} s, allocation events {memory:.2f} s ({memory / ops:.2f}x)")
            if millions <= 1:
                path.write_bytes(snapshot(round(millions * 1e6)))
                print(f"  a snapshot of as many entries takes {seconds(path)[0]:.2f} s")
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main([float(each) for each in sys.argv[1:]] or [0.1, 1]))
