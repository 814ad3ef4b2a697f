"""Real recordings made under attach(graphs=True): the file alone gives names and iterations."""

import gzip
import json
import re

import pytest
from program import edited

import graphprof
from graphprof.common.captured import REPLAY_MARK

MS = 1_000_000


def replayed_kernels(path):
    pytest.importorskip("pandas")
    events = graphprof.analyze(path).to_pandas("events")
    return events[events.in_graph & (events.kind == "kernel")]


@pytest.mark.parametrize("name", ["named-train", "named-decode"])
def test_every_replayed_kernel_has_its_op_shapes_module_and_line(samples, name):
    path = samples / f"{name}.json.gz"
    raw = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    launches = {event["args"]["correlation"] for event in raw if event["name"] == "cudaGraphLaunch"}
    kernels = sum(event.get("cat") == "kernel" and event["args"]["correlation"] in launches for event in raw)
    events = replayed_kernels(path)
    assert len(events) == kernels > 200
    assert events[["op", "shapes", "module", "line"]].notna().all(axis=None)
    # Inductor names the op after its kernel, so these show that no node has its neighbour's op.
    generated = events[events.name.str.startswith("triton_")]
    assert len(generated) > kernels / 3
    assert list(generated.op) == list(generated.name)
    assert set(events[events.name.str.startswith("nvjet")].op) <= {"aten::mm", "aten::addmm", "aten::bmm"}


def test_a_compiled_training_step_has_its_true_time_and_rates(samples):
    report = graphprof.analyze(samples / "named-train.json.gz").traces[0]
    (gpu,) = report.devices
    assert gpu.step_ns == pytest.approx(11.485 * MS, rel=0.03)  # as timed with no profiler
    assert (gpu.graphs.launches, gpu.graphs.unattributed_ns) == (8, 0)
    assert "graph_unattributed" not in [finding.kind for finding in report.findings]
    assert gpu.ops[0].name == "aten::mm"
    assert 700 < gpu.ops[0].tflops < 990


@pytest.mark.parametrize(("name", "untraced_ms"), [("named-decode", 20.850), ("quadrants-loop", 4.929)])
def test_a_step_that_tracing_slows_is_also_given_its_true_time(samples, cli, name, untraced_ms):
    """`untraced_ms` is what the recording script measured by itself, before it made a profiler."""
    path = samples / f"{name}.json.gz"
    report = graphprof.analyze(path).traces[0]
    assert report.devices[0].step_ns > 1.15 * untraced_ms * MS
    assert report.session.unprofiled_step_ns == pytest.approx(untraced_ms * MS, rel=0.05)
    printed = re.search(r"; ([\d.]+) ms with no profiler;", cli("analyze", path).stdout)
    assert float(printed[1]) == pytest.approx(untraced_ms, rel=0.05)


def test_a_step_that_tracing_slows_on_the_gpu_is_not_passed_off_as_the_one_with_no_profiler(samples, tmp_path):
    def shorten(trace):
        trace["graphprof"]["unprofiled_step_ns"] = 4 * MS

    report = graphprof.analyze(edited(samples / "quadrants-loop.json.gz", tmp_path / "t.json", shorten)).traces[0]
    fix = report.fixes[0]
    assert 4.4 * MS < fix.step_before_ns < report.devices[0].step_ns
    assert fix.message.endswith("with the profiler's usual cost taken out.")


def test_a_trace_with_no_marks_is_matched_by_its_kernels(samples, tmp_path):
    def remove_marks(trace):
        trace["traceEvents"] = [event for event in trace["traceEvents"] if not event["name"].startswith(REPLAY_MARK)]

    source = samples / "named-train.json.gz"
    unmarked = replayed_kernels(edited(source, tmp_path / "unmarked.json", remove_marks))
    assert list(unmarked.op) == list(replayed_kernels(source).op)


def test_an_exported_trace_keeps_the_names(samples, tmp_path, cli):
    source, target = samples / "named-train.json.gz", tmp_path / "exported.json"
    assert cli("export", source, "-o", target).returncode == 0
    assert list(replayed_kernels(target).op) == list(replayed_kernels(source).op)


def test_a_quadrants_loop_has_every_iteration(samples):
    report = graphprof.analyze(samples / "quadrants-loop.json.gz").traces[0]
    (gpu,) = report.devices
    assert {kernel.calls for kernel in gpu.top_kernels if "relax" in kernel.name} == {2 * 200}
    assert (gpu.graphs.launches, gpu.gap_ns["graph_hidden"]) == (2, 0)
    assert any("tracing slows" in note for note in report.notes)
    assert "graph_unattributed" not in [finding.kind for finding in report.findings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["named-train", "named-decode", "quadrants-loop", "before-fix", "after-fix", "probe-second-session"]
)
def test_a_sample_names_no_machine(samples, name):
    text = gzip.decompress((samples / f"{name}.json.gz").read_bytes()).decode()
    assert "host_name" not in json.loads(text)
    assert not re.search(r'"/\w+/|GPU-[0-9a-f]{8}', text)
