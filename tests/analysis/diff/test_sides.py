"""What may stand on each side of a diff, and how the two are lined up."""

import json
import pickle
from pathlib import Path

import pytest
from program import Program
from pytest import approx
from runs import MODEL, diffed, run, scaled

import graphprof

TRACES = Path(__file__).parents[2] / "traces"
STORED = Path(__file__).parents[2] / "api" / "stored"


def saved(path, report):
    path.write_text(json.dumps(report.to_dict()))
    return path


def test_kernels_are_lined_up_by_op(tmp_path):
    tuned = [("aten::mm", "gemm_256", 500, 1), MODEL[1], MODEL[2], ("aten::add", "add", 20, 0)]

    diff = diffed(tmp_path, run([*MODEL, ("aten::copy_", "cast", 50, 0)]), run(tuned))

    assert [
        (each.name, each.before_name, each.status, each.after_ns - each.before_ns) for each in diff.kernels[:3]
    ] == [
        ("gemm_256", "gemm", "renamed", -100_000),
        ("cast", None, "removed", -50_000),
        ("add", None, "added", 20_000),
    ]
    assert (diff.verdict, diff.ops[0].name, diff.code_change) == ("faster", "aten::mm", approx(-130 / 1050))


def test_a_model_of_many_kernels_keeps_its_ops_exact(tmp_path):
    many = [(f"op{number % 3}", f"kernel{number}", 10 + number, 0) for number in range(150)]

    diff = diffed(tmp_path, run(many, steps=4), run(scaled("kernel0", 30, many), steps=4))

    assert [(op.name, op.after_ns - op.before_ns) for op in diff.ops if op.after_ns != op.before_ns] == [
        ("op0", 290_000)
    ]
    assert {kernel.status for kernel in diff.kernels} == {"kept"}


def test_graphs_on_one_side_draw_a_warning_and_borrow_the_others_ops(tmp_path):
    diff = diffed(tmp_path, run(), replayed(*((name, length) for _, name, length, _ in MODEL)))

    assert "graphs_on_one_side" in [notice.code for notice in diff.warnings]
    assert {op.name: op.after_ns for op in diff.ops} == {op: 1000 * length for op, _, length, _ in MODEL}


def replayed(*kernels):
    program = Program()
    for number in range(6):
        with program.inside(f"ProfilerStep#{number}"):
            program.replay(*kernels)
    return program


@pytest.mark.parametrize("new", [("gemm_bf16", 200), ("gemm", 200, {"grid": 9})], ids=["another name", "another grid"])
def test_work_that_may_only_have_lost_its_op_is_told_by_class(tmp_path, new):
    graphed = replayed(new, ("gelu", 200), ("norm", 200))

    faster, slower = diffed(tmp_path, run(), graphed), diffed(tmp_path, graphed, run())

    assert faster.headline.endswith("What moved most: GEMM kernels -400 us.")
    assert slower.headline.endswith("What moved most: GEMM kernels +400 us.")
    assert (faster.ops, faster.classes[0].after_ns) == ((), 200_000)
    assert "aten::mm" not in str(faster) and "many kernels have no op" in str(faster)


def test_a_small_op_that_went_into_a_graph_is_not_called_gone(tmp_path):
    graphed = replayed(*((name, length) for _, name, length, _ in MODEL), ("fused_add", 30))

    diff = diffed(tmp_path, run([*MODEL, ("aten::add", "add", 30, 0)]), graphed)

    assert (diff.verdict, "gone" in diff.headline, diff.classes) == ("same", False, ())


def test_times_that_add_up_streams_say_so_and_are_no_share_of_the_step(tmp_path):
    def towers(length, streams):
        program = Program()
        for number in range(6):
            with program.inside(f"ProfilerStep#{number}"):
                for stream in streams:
                    program.kernel("gemm", length, op="aten::mm", stream=stream)
        return program

    two, one = (diffed(tmp_path, towers(8000, streams), towers(2000, streams)) for streams in ((7, 8), (7,)))

    assert "aten::mm -12 ms. Kernel times add up streams that overlap" in two.headline
    assert two.headline.endswith("busy time went from 8 ms to 2 ms.")
    assert "-150" not in str(two) and "summed over streams" in str(two) and "overlap" not in str(one)


def test_kernels_that_a_graph_loop_hides_are_not_called_a_saving(samples):
    diff = graphprof.diff(samples / "quadrants-eager.json.gz", samples / "quadrants-graph.json.gz")

    assert (diff.verdict, "solve_" in diff.headline) == ("faster", False)
    assert "hidden_work" in [notice.code for notice in diff.warnings]


def test_different_gpus_say_nothing_of_the_code(tmp_path):
    old, new = ({"deviceProperties": [{"id": 0, "name": name}]} for name in ("A100", "H100"))

    diff = diffed(tmp_path, run(hot=0.3, **old), run(**new))

    assert (diff.verdict, diff.warnings[0].code) == ("inconclusive", "different_gpus")
    assert diff.ops[0].before_ns == 780_000


def job(folder, extra=(0, 0, 0, 0), hot=(0, 0, 0, 0)):
    """Four ranks that meet in a collective at the end of each step."""
    folder.mkdir()
    own = [
        sum(length * (1 + heat * f) for _, _, length, f in MODEL) + more for more, heat in zip(extra, hot, strict=True)
    ]
    for rank in range(4):
        kernels = [*MODEL, *[("aten::copy_", "cast", extra[rank], 0)] * bool(extra[rank])]
        kernels.append(("record_param_comms", "ncclDevKernel_AllReduce", 50 + max(own) - own[rank], 0))
        mhz = 1500 if hot[rank] else 1980
        run(kernels, hot=hot[rank], mhz=mhz, distributedInfo={"rank": rank, "world_size": 4}).save(
            folder / f"{rank}.json"
        )
    return folder


def test_of_many_ranks_the_one_that_the_others_wait_for_speaks(tmp_path):
    before = job(tmp_path / "before")

    slower = graphprof.diff(before, job(tmp_path / "slower", extra=(0, 0, 105, 0)))
    hot = graphprof.diff(before, job(tmp_path / "hot", hot=(0, 0.2, 0, 0)))

    assert (slower.verdict, slower.code_change) == ("slower", approx(0.1))
    assert (slower.after.rank, slower.after.gpus, slower.ops[0].name) == (2, 4, "aten::copy_")
    assert (hot.verdict, hot.after.rank) == ("same", 1)


def test_a_saved_report_stands_for_its_traces(tmp_path):
    before, after = job(tmp_path / "before"), job(tmp_path / "after", extra=(0, 105, 0, 0))
    whole = graphprof.diff(before, after)
    baseline = saved(tmp_path / "baseline.json", graphprof.analyze(before))
    for trace in before.iterdir():
        trace.unlink()

    assert graphprof.diff(baseline, after) == whole == pickle.loads(pickle.dumps(whole))


def test_a_baseline_that_was_stored_still_measures_the_clock():
    """Launch sizes are stored as hashes, so a change to how they are made would part old baselines from new traces."""
    diff = graphprof.diff(STORED / "baseline-1.json", TRACES / "pair-hot.json.gz")

    assert (diff.code_change_range[0], diff.warnings) == (approx(0, abs=0.01), ())
    assert {kernel.status for kernel in diff.kernels} == {"kept"}


def test_a_report_of_the_first_release_gives_what_it_can():
    old = STORED / "pair-base-report-1.json"

    hot, slower = (graphprof.diff(old, TRACES / f"pair-{name}.json.gz") for name in ("hot", "upcast"))

    assert hot.code_change_range[0] == approx(0, abs=0.01)
    assert (slower.verdict, slower.code_change) == ("slower", approx(0.44, abs=0.03))
    assert [notice.code for notice in hot.warnings] == ["old_report"]


def test_a_window_applies_to_both_sides_and_must_be_a_saved_reports_own(tmp_path):
    before, after = run().save(tmp_path / "before.json"), run(steps=20).save(tmp_path / "after.json")
    baseline = saved(tmp_path / "baseline.json", graphprof.analyze(before, steps="8:"))

    diff = graphprof.diff(baseline, after, steps=slice(8, None))

    assert (diff.before.steps, diff.after.steps, diff.warnings) == (4, 12, ())
    assert graphprof.diff(baseline, after).warnings[0].code == "different_windows"
    with pytest.raises(graphprof.InputError, match=r"saved report of steps\[8:\]"):
        graphprof.diff(baseline, after, steps="2:")


def test_within_compares_one_part_of_each_step(tmp_path):
    def training(optimizer):
        program = Program()
        for number in range(6):
            with program.inside(f"ProfilerStep#{number}"):
                program.kernel("gemm", 5000)
                with program.inside("optimizer"):
                    for name, length in (("norm", 50), ("clip", 50), ("adam", optimizer)):
                        program.kernel(name, length, op=f"aten::{name}")
        return program

    diff = diffed(tmp_path, training(100), training(140), within="optimizer")

    assert (diff.verdict, diff.before.step_ns, diff.after.step_ns) == ("slower", 200_000, 240_000)


def test_the_cycles_of_one_process_pool_their_steps(tmp_path):
    for cycle in range(3):
        run(steps=2).save(tmp_path / f"host_1.{cycle}.pt.trace.json")

    diff = graphprof.diff(tmp_path, tmp_path)

    assert (diff.verdict, diff.before.steps) == ("same", 6)


def test_a_slow_cycle_of_the_profiler_is_not_outvoted(tmp_path):
    cycles = [run(kernels, mhz=1980) for kernels in (MODEL, MODEL, scaled("gemm", 1.5))]
    paths = [cycle.save(tmp_path / f"host_1.{number}.pt.trace.json") for number, cycle in enumerate(cycles)]

    assert graphprof.diff(paths[0], paths).step_change == approx(0.1)


@pytest.mark.parametrize("as_folder", [True, False])
def test_a_side_of_several_runs_draws_a_warning(tmp_path, as_folder):
    first = run(baseTimeNanoseconds=10**18).save(tmp_path / "host_1.1.pt.trace.json")
    second = run(baseTimeNanoseconds=10**18 + 60 * 10**9).save(tmp_path / "host_2.2.pt.trace.json")

    notice = graphprof.diff(first, tmp_path if as_folder else [first, second]).warnings[0]

    assert (notice.code, notice.message[:5], first.name in notice.message) == ("several_runs", "After", True)


def test_what_cannot_be_compared_is_refused_by_name(samples):
    trace = TRACES / "pair-base.json.gz"

    with pytest.raises(graphprof.InputError, match=r"paddle-cpu\.json\.gz: holds no GPU work"):
        graphprof.diff(trace, samples / "paddle-cpu.json.gz")
    with pytest.raises(graphprof.InputError, match=r"missing\.json: no such file"):
        graphprof.diff("missing.json", trace)
    with pytest.raises(graphprof.InputError, match=r"gemm-cooldown\.nvml\.csv"):
        graphprof.diff(trace, trace, samples / "gemm-cooldown.nvml.csv")
