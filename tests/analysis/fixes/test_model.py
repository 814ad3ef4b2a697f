"""The model of the step, held against an imagined program that is really run again with the change made."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from program import Program, traced
from shaped_program import FLOAT, ShapedProgram, pointwise

import graphprof
from graphprof.analysis.model import step as model
from graphprof.analysis.remedies.compile import KERNELS_FUSED
from graphprof.analysis.remedies.registry import NAMES

STEPS = 5
SIMT = "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1>(Params)"
ACTIONS = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["kernel", "send"]), st.sampled_from([3, 40, 700, 3000])),
        st.tuples(st.sampled_from(["wait", "sort"]), st.sampled_from([10, 200, 2500])),
        st.tuples(st.just("sync"), st.just(0)),
    ),
    max_size=20,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An imagined profiler does not slow the host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "LEFT_WITH_OPS", 1.0)
        yield tmp_path_factory.mktemp("model")


def run(actions, folder, without=None):
    """The trace, and how long a late step took."""
    program, ends = Program(), []
    for number in range(STEPS):
        with program.inside(f"ProfilerStep#{number}"):
            for action, length in [("kernel", 300), *actions, ("kernel", 100)]:
                if action == "kernel":
                    program.kernel("work", length, op="aten::mm")
                elif action == "send":
                    program.kernel("ncclSend", length, stream=9)
                elif action == "wait":
                    program.wait(length)
                elif action == "sync" != without:
                    program.sync()
                elif action == "sort" != without:
                    program.event("cpu_op", "aten::sort", program.now, length)
                    program.wait(length)
        ends.append(max(program.free.values()))
    return program.save(folder / "trace.json"), (ends[-1] - ends[-2]) * 1000


@given(ACTIONS)
@pytest.mark.slow
def test_a_step_that_is_played_unchanged_takes_as_long_as_it_did(folder, actions):
    trace = graphprof.analyze(run(actions, folder)[0], what_if=[*NAMES, ",".join(NAMES)]).traces[0]
    (device,), (played,) = trace.devices, trace.models
    assert abs(played.replay_error) < 0.03
    assert sum(device.host_ns.values()) == device.gap_ns["host"] and sum(device.work_ns.values()) == device.busy_ns
    assert all(0 < fix.saving_ns <= device.span_ns for fix in trace.fixes)
    for each in trace.what_if:
        assert each.step_range_ns[0] <= each.step_ns <= each.step_range_ns[1]
        assert each.step_ns == played.step_ns or each.not_applied.keys() < set(each.remedies)


@given(ACTIONS, st.sampled_from([("sync", "no_sync"), ("sort", "move_to_gpu")]))
@pytest.mark.slow
def test_a_rewritten_step_takes_as_long_as_the_changed_program(folder, actions, change):
    actions = [(action, length) for action, length in actions if action != "send" and (action, length) != ("sort", 10)]
    (answer,) = graphprof.analyze(run(actions, folder)[0], what_if=change[1]).traces[0].what_if
    # The imagined GPU starts queued work with no gap at all, and the model allows a few us a node.
    if not answer.not_applied:
        assert answer.step_ns == pytest.approx(run(actions, folder, change[0])[1], abs=7000 * (len(actions) + 2))


@pytest.mark.parametrize(("sent_us", "after_us"), [(100, 450), (1500, 1500)])
def test_a_saving_stops_at_what_another_stream_takes(tmp_path, sent_us, after_us):
    program = ShapedProgram()
    for number in range(STEPS):
        with program.inside(f"ProfilerStep#{number}"):
            program.kernel("ncclSend", sent_us, stream=9)
            program.mm(SIMT, 2700, dtype=FLOAT).sync()
    (trace,) = graphprof.analyze(program.save(tmp_path / "t.json"), what_if="tf32").traces
    assert trace.what_if[0].step_ns == pytest.approx(after_us * 1000, rel=0.05)
    assert trace.fixes[0].message.endswith("Then collectives set the pace.") == (sent_us == after_us)


def test_a_fix_says_that_uploads_on_another_stream_then_set_the_pace(tmp_path):
    program = ShapedProgram()
    for number in range(STEPS):
        with program.inside(f"ProfilerStep#{number}"):
            program.call("cudaMemcpyAsync")
            program.work("Memcpy HtoD (Pinned -> Device)", 2000, stream=9, cat="gpu_memcpy")
            program.mm(SIMT, 2700, dtype=FLOAT).sync()
    assert program.fixes(tmp_path)["tf32"].message.endswith("Then copies set the pace.")


def test_each_kernel_that_is_left_of_a_long_chain_takes_time(tmp_path):
    program = ShapedProgram()
    for functor in random.Random(0).choices(["AddFunctor", "MulFunctor", "ReluFunctor"], k=1200):
        program.op("aten::add", None, (pointwise(functor), 1))
    (answer,) = graphprof.analyze(program.save(tmp_path / "t.json"), what_if="compile,cuda_graph").traces[0].what_if
    assert answer.step_ns >= 1200 / KERNELS_FUSED * 1000


@pytest.mark.slow
def test_each_sample_is_played_within_three_per_cent(samples):
    errors = {
        trace.path: each.replay_error
        for path in samples.glob("*.json.gz")
        for trace in graphprof.analyze(path).traces
        for each in trace.models
    }
    assert len(errors) > 10 and {path: error for path, error in errors.items() if abs(error) > 0.03} == {}


@pytest.mark.parametrize(("release_us", "has_wait_calls"), [(2, False), (20, False), (70, True)])
def test_work_that_waits_for_a_collective_gains_from_a_shorter_one(tmp_path, release_us, has_wait_calls):
    """No event record is in the trace, and the stream goes on only `release_us` after the collective."""

    def behind(program, name, length, stream, other):
        if has_wait_calls:
            program.call("hipStreamWaitEvent")
        program.free[0, stream] = program.free[0, other] + release_us
        program.kernel(name, length, stream=stream)

    def step(program, number):
        program.kernel("forward", 1000)
        behind(program, "ncclDevKernel_AllReduce", 8000, 9, 7)
        behind(program, "update", 1000, 7, 9)

    report = traced(step, tmp_path)
    assert abs(report.models[0].replay_error) < 0.01
    [fix] = [fix for fix in report.fixes if fix.remedy == "less_comm"]
    assert fix.step_after_ns == pytest.approx(6_000_000, rel=0.03)
