import contextlib

import numpy as np
import pytest
from program import Program

from graphprof.analysis.base import frames
from graphprof.analysis.base.host import HostActivity
from graphprof.analysis.base.launches import Launches
from graphprof.analysis.base.nest import NONE, Nest
from graphprof.analysis.base.origins import OriginFinder
from graphprof.common.origin import Origin
from graphprof.trace.model import Host
from graphprof.trace.read import read_trace


def origins(program, folder, **options):
    trace = read_trace(program.save(folder / "trace.json"))
    activity = HostActivity(trace)
    found = OriginFinder(activity, Launches(trace, activity), **options).work
    columns = (found.op, found.outer_op, found.module, found.line)
    return [(*map(found.name, codes), backward) for *codes, backward in zip(*columns, found.backward, strict=True)]


@pytest.mark.parametrize("seed", range(10))
def test_nest_agrees_with_a_search_of_every_event(seed):
    random = np.random.default_rng(seed)
    events = []

    def fill(thread, start, end):
        cuts = np.sort(random.choice(np.arange(start, end), min(end - start, 6) // 2 * 2, replace=False))
        for low, high in cuts.reshape(-1, 2).tolist():
            events.append((low, high, thread))
            fill(thread, low + 1, high)

    for thread in range(3):
        fill(thread, 0, 300)
    start, end, thread = np.array(sorted(events, key=lambda event: (event[0], -event[1]))).T
    chosen = random.random(len(start)) < 0.7
    nest = Nest(Host(start, end, *[thread] * (len(Host.__dataclass_fields__) - 2)), chosen)
    threads, times = random.integers(0, 4, 300), random.integers(-5, 305, 300)
    inside = chosen & (thread == threads[:, None]) & (start <= times[:, None]) & (times[:, None] <= end)
    found = nest.around(threads, times)
    assert found.tolist() == [max(np.flatnonzero(row), default=NONE) for row in inside]
    assert nest.outermost(found).tolist() == [min(np.flatnonzero(row), default=NONE) for row in inside]


def test_a_backward_op_takes_the_module_and_line_of_its_forward_op(tmp_path):
    program = Program()
    with (
        program.inside("train.py(41): step", "python_function"),
        program.inside("nn.Module: Linear_0", "python_function"),
        program.inside("torch/nn/modules/linear.py(130): forward", "python_function"),
        program.inside("aten::linear", "cpu_op", **{"Sequence number": 7}),
    ):
        program.kernel("gemm", 10, "aten::addmm")
    node = "autograd::engine::evaluate_function: AddmmBackward0"
    with program.inside(node, "cpu_op", **{"Sequence number": 7}):
        program.kernel("gemm", 10, "aten::mm")
    program.kernel("bare", 10)
    assert origins(program, tmp_path) == [
        ("aten::addmm", "aten::linear", "Linear_0", "train.py:41 (step)", False),
        ("aten::mm", node, "Linear_0", "train.py:41 (step)", True),
        (None, None, None, None, False),
    ]


def test_replayed_kernels_have_only_the_ops_stored_at_capture(tmp_path):
    program = Program()
    with program.inside("decode"), program.inside("CompiledFunction", "cpu_op"):
        program.replay(("first", 10), ("second", 10))
    captured = np.array([NONE, 0]), [Origin("aten::mm", "aten::matmul", module="Head_0")]
    assert origins(program, tmp_path, captured=lambda: captured) == [
        (None, None, "decode", None, False),
        ("aten::mm", "aten::matmul", "Head_0", None, False),
    ]


@pytest.mark.parametrize(
    ("stack", "line"),
    [
        ("<built-in method item of Tensor object at 0x1>;torch/_tensor.py(9): f;a/b.py(4): go", "a/b.py:4 (go)"),
        ("transformers/x.py(1): forward;contextlib.py(2): inner;train.py(3): main", "train.py:3 (main)"),
        ("/env/lib/python3.9/site-packages/pkg/x.py(1): f;/env/lib/python3.9/runpy.py(2): run", "pkg/x.py:1 (f)"),
        ("C:\\env\\Lib\\site-packages\\torch\\x.py(1): f;C:\\me\\t.py(2): g", "C:/me/t.py:2 (g)"),
        ("/tmp/torchinductor_me/ab/cab.py(1): call;<frozen os>(2): get;graphprof/api/twin.py(3): twin", None),
    ],
)
def test_the_line_is_the_users_own(stack, line):
    assert frames.source_line(stack.split(";")) == line


class Counted(np.ndarray):
    """Counts the elements that are looked up in it."""

    looked_up = 0

    def __getitem__(self, rows):
        Counted.looked_up += np.size(rows)
        return np.asarray(self)[rows]


def test_a_deep_nest_is_climbed_in_jumps(monkeypatch):
    depth = 20_000
    level, thread = np.arange(depth), np.zeros(depth, np.int64)
    nest = Nest(Host(level, (4 * depth - 2 * level).view(Counted), thread, thread, thread, thread), level >= 0)
    monkeypatch.setattr(Counted, "looked_up", 0)
    assert nest.around(thread, 4 * depth - 2 * level + 1).tolist() == [NONE, *range(depth - 1)]
    assert not nest.outermost(level).any()
    assert Counted.looked_up < depth * depth / 20


def test_the_path_of_a_deep_nest_names_its_innermost_ranges(tmp_path):
    program = Program()
    with contextlib.ExitStack() as stack:
        for level in range(300):
            stack.enter_context(program.inside(f"r{level}"))
        program.kernel("gemm", 10)
    assert origins(program, tmp_path)[0][2] == "/".join(f"r{level}" for level in range(268, 300))
