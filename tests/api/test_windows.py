"""`steps`, `between` and `within` choose what is added up, and the windows of a partition add up to the whole."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from program import Program
from runs import run

import graphprof
from graphprof.cli.main import main


def totals(gpu):
    """Every figure that must add up over windows."""
    maps = {"gap": gpu.gap_ns, "host": gpu.host_ns, "work": gpu.work_ns, "class": gpu.class_ns}
    return {
        **{
            key: getattr(gpu, key)
            for key in ("span_ns", "busy_ns", "comm_ns", "exposed_comm_ns", "kernels", "shared_ns")
        },
        **{key: getattr(gpu.graphs, key) for key in ("launches", "hidden_iterations", "unattributed_ns")},
        **{(name, key): ns for name, times in maps.items() for key, ns in times.items()},
    }


def assert_adds_up(path, cuts):
    whole = graphprof.analyze(path).traces[0].devices[0]
    edges = [0, *sorted({round(cut * whole.span_ns) for cut in cuts} - {0, whole.span_ns}), None]
    parts = [graphprof.analyze(path, between=pair).traces[0].devices[0] for pair in pairwise(edges)]

    assert {key: sum(totals(part).get(key, 0) for part in parts) for key in totals(whole)} == totals(whole)
    assert all(part.busy_ns + sum(part.gap_ns.values()) == part.span_ns for part in parts)
    if whole.clock.lost_ns:
        assert sum(part.clock.lost_ns or 0 for part in parts) == pytest.approx(whole.clock.lost_ns, rel=0.02)


CUTS = st.lists(st.floats(0, 1), min_size=1, max_size=3)
ACTIONS = st.tuples(
    st.sampled_from(["gemm", "nccl", "copy", "replay", "sync", "wait"]), st.integers(0, 900), st.booleans()
)


@settings(max_examples=20)
@given(actions=st.lists(ACTIONS, max_size=20), cuts=CUTS)
@pytest.mark.slow
def test_the_windows_of_any_program_add_up(tmp_path_factory, actions, cuts):
    program = Program()
    program.kernel("first", 10)
    for action, length, aside in actions:
        if action in ("gemm", "nccl"):
            program.kernel(action, length, op="aten::mm", stream=7 + aside)
        elif action == "copy":
            program.call("cudaMemcpyAsync")
            program.work("Memcpy HtoD (Pinned -> Device)", length, cat="gpu_memcpy", stream=7 + aside)
        elif action == "replay":
            program.replay(("a", length), ("b", 5))
        else:
            program.sync() if action == "sync" else program.wait(length)

    assert_adds_up(program.save(tmp_path_factory.mktemp("partition") / "t.json"), cuts)


@pytest.mark.parametrize("name", ["quadrants-graph-sleeps", "gemm-throttle-recover", "python-stalls", "while-loop"])
@pytest.mark.slow
def test_the_windows_of_a_real_trace_add_up(samples, name):
    chance = random.Random(name)

    assert_adds_up(samples / f"{name}.json.gz", [chance.random() for _ in range(3)])


@pytest.mark.parametrize(
    ("steps", "numbers"),
    [
        ("2:5", [2, 3, 4]),
        ("4:", [4, 5]),
        ("3", [3]),
        (0, [0]),
        (-1, [5]),
        (slice(-2, None), [4, 5]),
        (range(1, 6, 2), [1, 3, 5]),
    ],
)
def test_steps_are_a_python_slice(tmp_path, steps, numbers):
    gpu = graphprof.analyze(run(steps=6).save(tmp_path / "t.json"), steps=steps).traces[0].devices[0]

    assert [step.name for step in gpu.steps] == [f"ProfilerStep#{number}" for number in numbers]
    assert (gpu.kernels, gpu.busy_ns, gpu.span_ns) == (3 * len(numbers), 10**6 * len(numbers), 10**6 * len(numbers))


def test_between_counts_from_the_first_gpu_work(tmp_path):
    path = run().save(tmp_path / "t.json")
    first = graphprof.analyze(path).traces[0].devices[0].start_ns

    gpu = graphprof.analyze(path, between="500us:2.5ms").traces[0].devices[0]

    assert (gpu.start_ns - first, gpu.end_ns - first, gpu.busy_ns) == (500_000, 2_500_000, 2_000_000)


def test_a_window_keeps_the_cool_baseline_before_it(samples):
    path = samples / "gemm-throttle-recover.json.gz"
    whole = graphprof.analyze(path).traces[0].devices[0]
    hot = next(region for region in whole.regions if region.kind == "throttle")

    part = graphprof.analyze(path, between=(hot.start_ns - whole.start_ns, hot.end_ns - whole.start_ns))

    assert part.traces[0].devices[0].clock.throttled
    assert part.traces[0].devices[0].clock.slowdown > 0.05


def phased():
    """The host runs far ahead, so the ranges have ended long before their kernels run."""
    program = Program()
    for _ in range(4):
        with program.inside("forward"):
            program.kernel("gemm", 1000)
            program.kernel("gelu", 200)
        with program.inside("backward"):
            program.event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", program.now, 7, tid=2)
            program.id += 1
            program.event("cuda_runtime", "cudaLaunchKernel", program.now + 1, 5, tid=2, correlation=program.id)
            program.wait(8)
            program.work("gemm_backward", 2000)
    return program


@pytest.mark.parametrize(
    ("name", "kernels", "busy_us"), [("forward", {"gemm", "gelu"}, 4800), ("backward", {"gemm_backward"}, 8000)]
)
def test_within_takes_the_work_that_a_range_launched(tmp_path, name, kernels, busy_us):
    report = graphprof.analyze(phased().save(tmp_path / "t.json"), within=name)
    gpu = report.traces[0].devices[0]

    assert ({each.name for each in gpu.top_kernels}, gpu.busy_ns, gpu.span_ns) == (
        kernels,
        1000 * busy_us,
        1000 * busy_us,
    )
    assert gpu.end_ns - gpu.start_ns == gpu.span_ns + gpu.excluded_ns
    assert set(report.to_pandas("events")["name"]) == kernels
    assert f"work under '{name}' only" in str(report)


@pytest.mark.parametrize(
    "window", [["--steps", "99"], ["--between", "5s:6s"], ["--between", "2ms:1ms"], ["--within", "fwd"]]
)
def test_an_empty_window_says_what_the_trace_has(tmp_path, capsys, window):
    path = str(phased().save(tmp_path / "t.json"))

    for command in (["analyze", path], ["diff", path, path]):
        assert main([*command, *window]) == 2
        said = capsys.readouterr().err
        assert said.startswith(f"graphprof: {path}: the window is empty")
        assert all(fact in said for fact in ("12.8 ms", "steps, numbered from 0", "'forward', 'backward'"))


@pytest.mark.parametrize(
    "window",
    [{"steps": each} for each in ("", "a:b", "1:2:0", "1:2:3:4", 1.5)]
    + [{"between": each} for each in ("10ms", "10:40", "1min:2min", "-1ms:", (0.1, 0.2), (-1, 5))],
)
def test_a_malformed_window_is_refused_before_anything_is_read(window):
    with pytest.raises(graphprof.GraphprofError, match=r"such as"):
        graphprof.analyze("missing.json", **window)


def test_a_saved_window_is_drawn_again_with_its_log(samples, tmp_path, capsys):
    trace, log = samples / "gemm-throttle-recover.json.gz", samples / "gemm-throttle-recover.nvml.csv"
    main(["analyze", str(trace), "--telemetry", str(log), "--between", "100ms:", "--json"])
    (saved := tmp_path / "saved.json").write_text(text := capsys.readouterr().out)

    assert main(["analyze", str(saved), "--html", str(tmp_path / "page.html")]) == 0
    assert (capsys.readouterr().err, 'class="timeline"' in (tmp_path / "page.html").read_text()) == ("", True)

    data = json.loads(text)
    data["traces"][0]["clock_logs"] = ["moved.csv"]
    saved.write_text(json.dumps(data))
    assert main(["analyze", str(saved), "--html", str(tmp_path / "page.html")]) == 0
    assert "Give this report's clock log with --telemetry" in capsys.readouterr().err
    assert 'class="timeline"' in (tmp_path / "page.html").read_text()
