"""torch's own Python code, with only its calls into CUDA replaced. test_gpu.py runs the rest."""

import contextlib
import gc
import sys
import threading
import weakref
from unittest import mock

import pytest

import graphprof
from graphprof.switches import live, replays

torch = pytest.importorskip("torch")
trees = pytest.importorskip("torch._inductor.cudagraph_trees")
needs_size_check = pytest.mark.skipif(not hasattr(trees, "is_cudagraph_capture_sizes"), reason="needs torch 2.8")


class NativeGraph:
    replays = 0

    def replay(self):
        NativeGraph.replays += 1


class Graph(NativeGraph):
    def __init__(self, **options):
        pass

    def replay(self):
        super().replay()


@pytest.fixture(autouse=True)
def without_cuda(monkeypatch):
    monkeypatch.setattr(NativeGraph, "replays", 0)
    for module in (torch.cuda, torch.cuda.graphs):
        monkeypatch.setattr(module, "CUDAGraph", Graph)
        monkeypatch.setattr(module, "graph_pool_handle", lambda: (0, 0))
    for name in ("graph", "stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: contextlib.nullcontext())
    for name in ("Stream", "current_stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock())


@pytest.fixture
def graphed(monkeypatch):
    """Puts code behind Inductor's graph dispatch. Its calls return "replayed" unless they run the code itself."""
    monkeypatch.setattr(trees, "cudagraphify", lambda *_, **__: (lambda _: "replayed", "replayed"))
    return lambda model: trees.cudagraphify_impl(model, [], [])


@needs_size_check
def test_compiled_code_is_bypassed_in_every_thread_and_then_replays(graphed):
    call, original = graphed(lambda _: "eager"), trees.is_cudagraph_capture_sizes
    results = [call([])]
    with graphprof.no_graphs():
        thread = threading.Thread(target=lambda: results.append(call([])))
        thread.start()
        thread.join()
    assert [*results, call([])] == ["replayed", "eager", "replayed"]
    assert trees.is_cudagraph_capture_sizes is original


@needs_size_check
def test_torch_imported_inside_is_switched_and_put_right(python):
    source = """
        import graphprof
        with graphprof.no_graphs() as held:
            from torch._inductor import cudagraph_trees as trees
            inside = trees.is_cudagraph_capture_sizes(None)
        print(inside, trees.is_cudagraph_capture_sizes(None), [s.name for s in held.switches if s.state != "absent"])
    """
    assert python(source) == "False True ['torch.compile']"


def test_older_torch_is_bypassed_in_its_manager(monkeypatch):
    monkeypatch.delattr(trees, "is_cudagraph_capture_sizes", raising=False)
    manager = mock.Mock(ids_to_funcs={7: mock.Mock(model=sum)})
    original = trees.CUDAGraphTreeManager._run
    with graphprof.no_graphs():
        assert trees.CUDAGraphTreeManager._run(manager, [1, 2], 7) == 3
    assert trees.CUDAGraphTreeManager._run is original


@needs_size_check
def test_one_rank_leaves_only_compiled_code_that_communicates(graphed, two_ranks, status):
    from torch._inductor.codecache import PyCodeCache

    source = "def call(inputs):\n    return 'eager'\n    torch.ops.{}.default(inputs)\n"
    local, collective = (
        graphed(PyCodeCache.load(source.format(op)).call) for op in ("aten.mm", "_c10d_functional.all_reduce_")
    )
    with graphprof.no_graphs() as held:
        assert (local([]), status(held, "torch.compile").state) == ("eager", "off")
        assert collective([]) == graphed(lambda _: "of unknown origin")([]) == "replayed"
    assert "all_ranks=True" in status(held, "torch.compile").detail
    with graphprof.no_graphs(all_ranks=True):
        assert collective([]) == "eager"


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)

    def forward(self, x):
        y = self.norm(self.linear(x))
        return {"out": y.tanh(), "parts": (y.sum(), y * 2)}


def graph_module():
    torch.manual_seed(0)
    return torch.cuda.make_graphed_callables(Block(), (torch.zeros(8, 4),))


@pytest.mark.parametrize("graphed_inside", [False, True])
def test_graphed_module_runs_its_forward_in_the_same_mode(graphed_inside, status):
    module = None if graphed_inside else graph_module()
    batch = torch.randn(8, 4)
    with graphprof.no_graphs() as held:
        module = module or graph_module()
        tracked = module.norm.num_batches_tracked.item()
        result = module(batch)
        result["out"].square().sum().backward()
    assert (NativeGraph.replays, module.training, module.norm.num_batches_tracked) == (0, True, tracked + 1)
    assert status(held, "make_graphed_callables").state == "off"

    torch.manual_seed(0)
    plain = Block()
    expected = plain(batch)
    expected["out"].square().sum().backward()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close([p.grad for p in module.parameters()], [p.grad for p in plain.parameters()])
    module(batch)
    assert NativeGraph.replays == 1
    assert "__init_subclass__" not in vars(torch.autograd.Function)


def test_a_long_hold_keeps_no_graph_alive():
    with graphprof.no_graphs():
        weight = weakref.ref(graph_module().linear.weight)
        gc.collect()
        assert weight() is None


def test_graphed_function_replays_and_says_so(status):
    x = torch.ones(3, requires_grad=True)
    function = torch.cuda.make_graphed_callables(lambda x: x * 2, (x,))
    with graphprof.no_graphs() as held:
        function(x)
    assert NativeGraph.replays == 1
    assert "graphprof compare" in status(held, "make_graphed_callables").detail


def test_one_rank_leaves_graphs_that_it_cannot_see_into(two_ranks, status):
    module, graph = graph_module(), Graph()
    graphprof.register(graph, lambda: None)
    for all_ranks, state in ((False, "not_switchable"), (True, "off")):
        with graphprof.no_graphs(all_ranks=all_ranks) as held:
            module(torch.zeros(8, 4))
            graph.replay()
        assert NativeGraph.replays == 2
        assert status(held, "make_graphed_callables").state == status(held, "torch.cuda.CUDAGraph").state == state


def test_registered_graph_fills_its_outputs_only_while_held():
    graph, weight = Graph(), torch.ones(2, requires_grad=True)
    with torch.inference_mode():
        frozen = torch.zeros(2)
    outputs = {"loss": weight.sum() * 0, "more": [frozen]}
    graphprof.register(graph, lambda: {"more": [weight * 3], "loss": weight.sum()}, outputs=outputs)
    replay = graph.replay
    with graphprof.no_graphs():
        replay()
    assert (NativeGraph.replays, outputs["loss"].item(), frozen.tolist()) == (0, 2, [3, 3])
    replay()
    assert NativeGraph.replays == 1


@pytest.mark.parametrize("result", [None, torch.ones(1), (torch.ones(2), torch.ones(2)), {"a": torch.ones(2)}])
def test_a_twin_that_does_not_fit_its_outputs_is_an_error(result):
    graph = Graph()
    graphprof.register(graph, lambda: result, outputs=torch.zeros(2))
    with graphprof.no_graphs(), pytest.raises(graphprof.GraphprofError, match=r"outputs is a tensor of shape \(2,\)"):
        graph.replay()


@pytest.mark.parametrize("arguments", [(object(), print), (Graph(), None), (Graph(), print, 3)])
def test_register_checks_its_arguments(arguments):
    with pytest.raises(TypeError):
        graphprof.register(*arguments)


def test_a_twin_that_replays_its_own_graph_does_not_recurse():
    graph = Graph()
    graphprof.register(graph, graph.replay)
    with graphprof.no_graphs():
        graph.replay()
    assert NativeGraph.replays == 1


def test_each_hold_counts_its_own_unregistered_replays(status):
    graph = Graph()
    with graphprof.no_graphs() as outer:
        graph.replay()
        inner = live.hold()
        for _ in range(3):
            graph.replay()
        inner.release()
        graph.replay()
    assert NativeGraph.replays == 5
    assert [site.count for site in inner.unregistered_replays()] == [3]
    assert "graphprof.register()" in status(outer, "torch.cuda.CUDAGraph").detail


def test_the_line_that_replayed_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda.graphs, "CUDAGraph", NativeGraph)
    hold = live.hold()
    NativeGraph().replay()
    line = sys._getframe().f_lineno - 1
    hold.release()
    assert [(site.file, site.line) for site in hold.unregistered_replays()] == [(__file__, line)]


@pytest.mark.parametrize("watch_first", [True, False])
@pytest.mark.parametrize("watch_ends_first", [True, False])
def test_watch_counts_only_real_replays_and_may_overlap_a_hold(watch_first, watch_ends_first):
    original, registered = NativeGraph.replay, Graph()
    graphprof.register(registered, lambda: None)
    watch, hold = replays.watch(), graphprof.no_graphs()
    entered = {manager: manager.__enter__() for manager in ([watch, hold] if watch_first else [hold, watch])}
    registered.replay()
    Graph().replay()
    for manager in [watch, hold] if watch_ends_first else [hold, watch]:
        manager.__exit__(None, None, None)
    Graph().replay()
    assert (entered[watch].count, NativeGraph.replays) == (1, 2)
    assert NativeGraph.replay is original


def test_code_compiled_without_graphs_is_in_use_and_an_optimizer_is_not(python):
    source = """
        import graphprof, torch
        from graphprof.switches import live

        def state():
            with graphprof.no_graphs() as held:
                used = live.in_use()
            return next(s.state for s in held.switches if s.name == "torch.compile"), used

        torch.optim.SGD([torch.ones(1)]).step()
        before = state()
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        print(before, state())
    """
    assert python(source) == "('absent', []) ('no_graphs', [])"
