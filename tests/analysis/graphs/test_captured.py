"""Stored names joined to replays."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from program import Program

import graphprof
from graphprof.analysis.diagnose import diagnose
from graphprof.common.captured import REPLAY_MARK, CapturedGraph, CapturedGraphs, NodeWork
from graphprof.common.origin import Origin
from graphprof.common.record import SessionRecord
from graphprof.trace.read import read_trace


class Server(Program):
    def __init__(self):
        super().__init__()
        self.event("cpu_op", "aten::empty", 900, 1)  # a torch program
        self.graphs, self.tables = [], ({}, {}, {})

    def capture(self, *nodes, **fields):
        """Each node is (kernel, op, module), where the kernel may be "copy"."""
        columns = ([], [], [])
        for kernel, op, module in nodes:
            work = NodeWork("copy") if kernel == "copy" else NodeWork("kernel", kernel, (1, 1, 1), (128, 1, 1))
            for column, table, value in zip(columns, self.tables, (work, Origin(op), module), strict=True):
                column.append(table.setdefault(value, len(table)))
        graph = CapturedGraph(len(self.graphs) + 1, *map(tuple, columns), stacks=(0,) * len(nodes))
        self.graphs.append(msgspec.structs.replace(graph, **fields))

    def run(self, *kernels, mark=None, **args):
        """`args` has a value for each kernel."""
        if mark is not None:
            with self.inside(f"{REPLAY_MARK}{mark}"):
                pass
        self.replay(*((kernel, 100) for kernel in kernels))
        for key, values in args.items():
            for event, value in zip(self.events[-len(kernels) :], values, strict=True):
                event["args"][key.replace("_", " ")] = value

    def save(self, path):
        stored = CapturedGraphs(tuple(self.graphs), *map(tuple, self.tables), (("train.py(7): step",),))
        self.top_level["graphprof"] = msgspec.to_builtins(SessionRecord(graphs=True, captured_graphs=stored))
        return super().save(path)

    def names(self, folder):
        origins = diagnose(read_trace(self.save(folder / "trace.json"))).devices[0].device.origins.work
        return [(origins.name(op), origins.name(module)) for op, module in zip(origins.op, origins.module, strict=True)]


UNNAMED = (None, None)


@pytest.fixture
def layers():
    """Two graphs with the same kernels."""
    server = Server()
    for layer in ("first", "second"):
        server.capture(("gemm", "aten::mm", layer), ("gemm", "aten::addmm", layer))
    return server


def test_marks_tell_apart_graphs_with_the_same_kernels(layers, tmp_path):
    layers.run("gemm", "gemm", mark=2)
    layers.run("gemm", "gemm", mark=1)
    assert layers.names(tmp_path) == [
        (op, layer) for layer in ("second", "first") for op in ("aten::mm", "aten::addmm")
    ]


def test_with_no_mark_only_what_the_graphs_agree_on_is_kept(layers, tmp_path):
    layers.run("gemm", "gemm", mark=1)
    layers.run("gemm", "gemm")
    assert layers.names(tmp_path)[2:] == [("aten::mm", None), ("aten::addmm", None)]


@pytest.mark.parametrize("mark", [0, 9])
def test_a_graph_that_is_not_stored_borrows_no_names(layers, tmp_path, mark):
    layers.run("gemm", "gemm", mark=mark)
    assert layers.names(tmp_path) == [UNNAMED] * 2


def test_a_replay_that_lost_a_kernel_is_named_only_where_there_is_no_doubt(tmp_path):
    server = Server()
    server.capture(("gemm", "aten::mm", "a"), ("gemm", "aten::addmm", "a"), ("gelu", "aten::gelu", "a"))
    server.run("gemm", "gelu", mark=1)
    assert server.names(tmp_path) == [UNNAMED, ("aten::gelu", "a")]


def test_a_copy_that_the_driver_ran_as_a_kernel(tmp_path):
    server = Server()
    server.capture(("copy", "aten::copy_", "a"), ("gemm", "aten::mm", "a"))
    server.run("memcpy32_post", "gemm")
    assert server.names(tmp_path) == [("aten::copy_", "a"), ("aten::mm", "a")]


def diamond(**fields):
    server = Server()
    nodes = [("gemm", "aten::mm", module) for module in ("before", "left", "right", "after")]
    server.capture(*nodes, waits_for={2: (0,), 3: (1, 2)}, **fields)
    return server


def test_equal_kernels_on_branches_keep_their_op_and_lose_their_module(tmp_path):
    server = diamond()
    server.run(*["gemm"] * 4)
    assert server.names(tmp_path) == [("aten::mm", module) for module in ("before", None, None, "after")]


def test_cudas_ids_settle_the_graph_and_the_branch(tmp_path):
    server = diamond(graph_id=5, node_ids=(0, 1, 2, 3))
    server.capture(*[("gemm", "aten::bmm", "other")] * 4, graph_id=8)
    server.run(*["gemm"] * 4, graph_id=[5] * 4, graph_node_id=[(5 << 32) + node for node in (0, 2, 1, 3)])
    assert server.names(tmp_path) == [("aten::mm", module) for module in ("before", "right", "left", "after")]


@given(st.data())
def test_no_schedule_of_any_graph_gets_a_wrong_name(tmp_path_factory, data):
    count, server = data.draw(st.integers(2, 8)), Server()
    nodes = [(data.draw(st.sampled_from("ab")), data.draw(st.sampled_from("xy")), f"m{node}") for node in range(count)]
    waits_for = {node: tuple(data.draw(st.sets(st.integers(0, node - 1), max_size=2))) for node in range(1, count)}
    server.capture(*nodes, waits_for=waits_for)
    order = []
    while ready := [node for node in range(count) if node not in order and set(waits_for.get(node, ())) <= set(order)]:
        order.append(data.draw(st.sampled_from(ready)))
    server.run(*(nodes[node][0] for node in order), mark=1)
    kernels = [kernel for kernel, _, _ in nodes]
    for node, (op, module) in zip(order, server.names(tmp_path_factory.mktemp("graph")), strict=True):
        assert op in (nodes[node][1], None)
        assert module in (nodes[node][2], None)
        assert module or kernels.count(kernels[node]) > 1


@pytest.mark.parametrize(
    "damage", [{"ops": (0, 99)}, {"ops": (0,)}, {"work": (0, -5)}, {"stacks": (0, 1)}, {"waits_for": {1: (7,)}}]
)
def test_a_damaged_graph_names_nothing(tmp_path, damage):
    server = Server()
    server.capture(("gemm", "aten::mm", "a"), ("gemm", "aten::mm", "a"), **damage)
    server.run("gemm", "gemm", mark=1)
    assert server.names(tmp_path) == [UNNAMED] * 2


def advice(report):
    return [finding.advice for finding in report.findings if finding.kind == "graph_unattributed"]


def test_a_report_counts_only_unnamed_replays_as_unattributed(layers, tmp_path):
    layers.run("gemm", "gemm", mark=1)
    report = layers.report(tmp_path)
    assert (report.devices[0].graphs.unattributed_ns, advice(report)) == (0, [])
    assert report.session.captured_graphs is None
    layers.run("gemm", "gemm", mark=0)
    report = layers.report(tmp_path)
    assert (report.devices[0].graphs.unattributed_share, report.devices[0].graphs.coverage) == (0.5, 1)
    (finding,) = [finding for finding in report.findings if finding.kind == "graph_unattributed"]
    assert "inside 1 graph replay," in finding.message
    assert "only the graphs that torch captures after" in finding.advice


def test_a_report_says_why_a_graph_has_no_names(tmp_path):
    server = Server()
    server.capture(("gemm", "aten::mm", "a"), ops=(), modules=(), stacks=(), unnamed_because="it was busy")
    server.run("gemm", mark=1)
    assert advice(server.report(tmp_path))[0].startswith("1 graph got no names at capture: it was busy.")


def test_a_torch_trace_with_no_names_is_told_how_to_get_them(samples):
    assert "attach(graphs=True)" in advice(graphprof.analyze(samples / "compile-graph.json.gz").traces[0])[0]
