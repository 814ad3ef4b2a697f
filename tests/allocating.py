"""An imagined program that allocates, and snapshots made by hand, so that a test knows the right answer."""

import pickle
from pathlib import Path

from program import Program

MIB = 1 << 20
RECORDED = Path(__file__).parent / "traces" / "memory"


class Allocating(Program):
    def __init__(self, held=100 * MIB, reserved=1000 * MIB, **top_level):
        super().__init__(**top_level)
        self.held, self.reserved, self.sizes, self.unused = held, reserved, {}, []

    def note(self, name, size, **args):
        self.now += 1
        totals = {"Total Allocated": self.held, "Total Reserved": self.reserved, "Device Id": self.device}
        where = {"ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 100, "tid": 1, "ts": self.now}
        self.events.append({**where, "args": {**totals, "Device Type": 1, "Bytes": size, **args}})
        self.now += 1

    def allocate(self, size, op="aten::mul"):
        address = self.unused.pop() if self.unused else (len(self.sizes) + 1) << 32
        self.sizes[address] = size
        self.held += size
        with self.inside(op, "cpu_op"):
            self.note("[memory]", size, Addr=address)
            self.kernel("work", 5)
        return address

    def release(self, address):
        self.held -= self.sizes[address]
        self.unused.append(address)
        self.note("[memory]", -self.sizes[address], Addr=address)

    def fail(self, size):
        self.note("[OutOfMemory]", size)

    def steps(self, count):
        for number in range(count):
            with self.inside(f"ProfilerStep#{number}"):
                yield number

    def memory(self, folder):
        return self.report(folder).memory[0]


def frames(*lines):
    """Innermost first, each as (file, line, function)."""
    return [dict(zip(("filename", "line", "name"), line, strict=True)) for line in lines]


def segment(address, total, *held, pool=(0, 0), stack=(), **more):
    blocks = [{"size": size, "state": "active_allocated", "frames": list(stack)} for size in held]
    blocks.append({"size": total - sum(held), "state": "inactive", "frames": []})
    sizes = {"total_size": total, "allocated_size": sum(held)}
    return {"device": 0, "address": address, **sizes, "segment_pool_id": pool, "blocks": blocks, **more}


def snapshot(folder, segments, history=(), protocol=4):
    entries = [{"time_us": 10**15 + number, **entry} for number, entry in enumerate(history)]
    path = folder / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": [entries]}, protocol))
    return path
