"""Sources from real torch profiles. On a CPU no op launches a kernel, so the moment at which an op begins stands in."""

import json

import pytest

import graphprof
from graphprof.capture.graphs import naming, store
from graphprof.capture.graphs.events import BEGIN_MARK, END_MARK, Events
from graphprof.capture.graphs.history import History
from graphprof.capture.graphs.nodes import Nodes
from graphprof.capture.graphs.open_events import Moment
from graphprof.common.captured import NodeWork
from graphprof.common.origin import Origin

torch = pytest.importorskip("torch")


class Capture:
    def __init__(self, function, history=None, marks=(BEGIN_MARK, END_MARK)):
        with torch.profiler.profile(record_shapes=True, with_stack=True) as self.profile:
            with torch.profiler.record_function(f"{marks[0]}1"):
                pass
            self.output = function()
            with torch.profiler.record_function(f"{marks[1]}1"):
                pass
        self.result, self.history = self.profile.profiler.kineto_results, history or History()
        self.events = Events(self.result, self.history)

    def sources(self, name):
        self.events.note_forward_ops(1)
        ops = sorted((event for event in self.result.events() if event.name() == name), key=lambda op: op.start_ns())
        return [self.events.source(Moment(op.start_ns(), op.start_thread_id())) for op in ops]


def test_an_op_has_its_module_label_and_exact_line():
    layer = torch.nn.Sequential(torch.nn.Linear(3, 5))

    def step():
        with torch.profiler.record_function("encode"):
            hidden = layer(torch.ones(2, 3))
        return torch.cat([hidden, hidden])

    capture = Capture(step)
    (linear,), (cat,) = capture.sources("aten::addmm"), capture.sources("aten::cat")
    assert (linear.op, linear.outer_op) == ("aten::addmm", "aten::linear")
    assert linear.module == "encode/Sequential_0/Linear_0"
    assert linear.stack[-1].endswith(f"test_naming.py({step.__code__.co_firstlineno + 2}): step")  # not torch's own
    assert cat.module is None
    assert cat.stack[-1].endswith(f"test_naming.py({step.__code__.co_firstlineno + 3}): step")


def test_inputs_are_spelled_as_in_a_trace(tmp_path):
    images, weights = torch.ones(1, 3, 8, 8), torch.ones(4, 3, 3, 3)
    capture = Capture(lambda: torch.cat([torch.conv2d(images, weights, stride=2)] * 2))
    capture.profile.export_chrome_trace(str(tmp_path / "trace.json"))
    args = {
        event["name"]: event.get("args") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    for name in ("aten::cat", "aten::convolution"):
        op = capture.sources(name)[0]
        assert (json.loads(op.shapes), list(op.dtypes)) == (args[name]["Input Dims"], args[name]["Input type"])
    assert (json.loads(op.strides), list(op.values)) == (args[name]["Input Strides"], args[name]["Concrete Inputs"])


def test_layers_with_a_graph_each_keep_apart_in_forward_and_backward():
    history, layers = History(), [torch.nn.Linear(3, 3) for _ in range(2)]
    forwards = [Capture(lambda layer=layer: layer(torch.ones(2, 3)), history) for layer in layers]
    assert [each.sources("aten::addmm")[0].module for each in forwards] == ["Linear_0", "Linear_1"]
    for forward, module in zip(forwards, ["Linear_0", "Linear_1"], strict=True):
        (gradient,) = Capture(lambda output=forward.output: output.sum().backward(), history).sources("aten::mm")
        assert (gradient.module, gradient.backward) == (module, True)


def test_a_graph_captured_in_a_functions_backward_is_tied_to_its_forward():
    contexts, nodes = [], Nodes([], {}, [])

    class Compiled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            contexts.append(naming.Context.now(torch, nodes))
            return x + 1

        @staticmethod
        def backward(ctx, gradient):
            contexts.append(naming.Context.now(torch, nodes))
            return gradient

    Compiled.apply(torch.ones(1, requires_grad=True) * 2).sin().backward()
    assert [context.in_backward for context in contexts] == [False, True]
    assert contexts[0].sequence == contexts[1].sequence


@pytest.mark.parametrize(
    ("marks", "reason"),
    [((BEGIN_MARK, END_MARK), "0 launch calls for 1 kernels"), (("other", END_MARK), "whole capture")],
)
def test_a_capture_whose_calls_do_not_fit_stays_unnamed(marks, reason):
    capture = Capture(lambda: torch.ones(1), marks=marks)
    with pytest.raises(naming.Unnamed, match=reason):
        naming.sources(Nodes([NodeWork("kernel", "k")], {}, []), 1, naming.Context(), capture.events, capture.history)


def test_labels_come_from_torchs_own_annotations(monkeypatch):
    annotations = pytest.importorskip("torch.cuda._graph_annotations")
    if not hasattr(annotations, "_pending_scopes"):
        pytest.skip("this torch keeps its annotations in another way")
    ids = [(7 << 32) + node for node in range(3)]
    # What mark_kernels leaves when its scopes end. It needs a GPU to find their nodes.
    monkeypatch.setattr(annotations, "_pending_scopes", [({"str": "attention"}, ids[:1]), ({"layer": 3}, ids[2:])])
    annotations.resolve_pending_annotations()
    try:
        nodes, capture = Nodes([NodeWork("other")] * 3, {}, ids), Capture(lambda: None)
        sources = naming.sources(nodes, 1, naming.Context.now(torch, nodes), capture.events, capture.history)
    finally:
        annotations.clear_kernel_annotations()
    assert [source.module for source in sources] == ["attention", None, "layer=3"]


class Owner:
    """In place of a CUDAGraph, of which the store only notes whether it lives."""


def add(graphs, number, owner, nodes=2):
    graphs.add(number, owner, Nodes([NodeWork("kernel", "gemm")] * nodes, {}, []))
    graphs.name(number, [Origin("aten::mm", shapes=f"[[{number}]]", module="Linear_0", stack=("a.py(1): f",))] * nodes)


def test_graphs_share_their_tables():
    graphs, owners = store.GraphStore(), [Owner(), Owner()]
    assert graphs.snapshot() is None
    for number, owner in enumerate(owners, 1):
        add(graphs, number, owner)
    stored = graphs.snapshot()
    assert [len(table) for table in (stored.work, stored.ops, stored.modules, stored.stacks)] == [1, 2, 1, 1]
    assert [stored.ops[op].shapes for op in stored.graphs[1].ops] == ["[[2]]"] * 2


@pytest.mark.parametrize("recaptured", [False, True])
def test_a_process_that_captures_without_end_keeps_its_live_graphs_and_few_others(recaptured):
    graphs, kept, reused = store.GraphStore(), Owner(), Owner()
    add(graphs, 1, kept)
    for number in range(2, 1001):
        add(graphs, number, reused if recaptured else Owner())
    numbers = [graph.number for graph in graphs.snapshot().graphs]
    assert numbers == [1, *range(1000 - store.MAX_FREED_GRAPHS, 1001)]
    assert len(graphs._shared) < 300


def test_the_oldest_graphs_go_when_there_are_too_many_nodes(monkeypatch):
    monkeypatch.setattr(store, "MAX_NODES", 25)
    graphs, owners = store.GraphStore(), [Owner() for _ in range(4)]
    for number, owner in enumerate(owners, 1):
        add(graphs, number, owner, nodes=10)
    assert [graph.number for graph in graphs.snapshot().graphs] == [3, 4]


def patched():
    owners = torch.cuda.CUDAGraph, torch._C._CUDAGraph
    return [{name: value for name, value in vars(owner).items() if callable(value)} for owner in owners]


def test_detach_restores_torch():
    before = patched()
    with graphprof.attach(graphs=True):
        assert patched() != before
        with torch.profiler.profile() as profile:
            torch.ones(1).sin()
    assert patched() == before
    assert "aten::sin" in [event.name for event in profile.events()]


@pytest.mark.parametrize(("name", "value"), [("TEARDOWN_CUPTI", "1"), ("CUDA_INJECTION64_PATH", "libtool.so")])
def test_it_keeps_away_where_a_profile_would_do_harm(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    before = patched()
    with pytest.warns(graphprof.GraphprofWarning, match="will not name graphs"), graphprof.attach(graphs=True):
        assert patched() == before
