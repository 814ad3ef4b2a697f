"""Which remedy fits the time in which only collectives run."""

import pytest
from program import Program, traced

import graphprof

SEND_RECV, ALL_REDUCE = "ncclDevKernel_SendRecv", "ncclDevKernel_AllReduce"


def exchanging(mark, kernel, length, first=None):
    def step(program, number):
        program.kernel("gemm", 4000, op="aten::mm")
        with program.inside(mark):
            program.kernel(kernel, first if first and not number else length)
        with program.inside(mark):
            program.kernel(kernel, 20)
        program.kernel("gemm", 4000, op="aten::mm")
        program.sync()

    return step


def for_collectives(report):
    return [fix for fix in report.fixes if fix.cause == "exposed_comm"]


def job(folder, step_of_rank, given=2, late_us=0):
    for rank in range(given):
        program = Program(distributedInfo={"rank": rank, "world_size": 2})
        program.wait(late_us * rank)
        for number in range(6):
            with program.inside(f"ProfilerStep#{number}"):
                step_of_rank(rank)(program, number)
        program.save(folder / f"rank{rank}.json")
    return graphprof.analyze(folder)


@pytest.mark.parametrize(
    ("mark", "length", "remedy", "after_us"),
    [
        ("nccl:recv", 4000, "smaller_bubble", 10_050),
        ("nccl:coalesced", 4000, "smaller_bubble", 10_050),
        ("nccl:all_to_all", 4000, "overlap_comm", 8050),
        ("nccl:all_to_all", 40_000, "less_comm", 28_050),
    ],
)
def test_the_remedy_fits_what_the_ranks_exchange(tmp_path, mark, length, remedy, after_us):
    fix = for_collectives(traced(exchanging(mark, SEND_RECV, length), tmp_path))[0]
    assert (fix.remedy, fix.step_after_ns) == (remedy, pytest.approx(after_us * 1000, rel=0.02))


@pytest.mark.parametrize("given", [1, 2])
def test_all_ranks_are_asked_for_only_if_some_are_missing(tmp_path, given):
    trace = job(tmp_path, lambda _: exchanging("nccl:recv", SEND_RECV, 4000), given).traces[0]
    for advice in trace.fixes[0].advice, trace.plan[0].advice:
        assert ("all ranks" in advice) == (given == 1)


@pytest.mark.parametrize("steps", [1, 6])
def test_a_first_collective_that_waits_for_a_profiler_is_noted_and_is_no_fault(tmp_path, steps):
    report = traced(exchanging("nccl:all_reduce", ALL_REDUCE, 20, first=300_000), tmp_path, steps)
    assert not for_collectives(report)
    assert any("profiler was still starting" in note and "--between 304ms:" in note for note in report.notes)


def test_a_rank_whose_profiler_started_late_is_no_straggler(tmp_path):
    def step_of_rank(rank):
        return exchanging("nccl:all_reduce", ALL_REDUCE, 20, first=20 if rank else 300_020)

    report = job(tmp_path, step_of_rank, late_us=300_000)
    assert not report.ranks.stragglers
    assert not [fix for trace in report.traces for fix in trace.fixes]


def test_a_sync_still_waits_for_the_kernels_before_a_collective_that_is_overlapped(tmp_path):
    def step(program, number):
        program.wait(5000)
        program.kernel("gemm", 4000, op="aten::mm")
        program.kernel(ALL_REDUCE, 20)
        program.sync()

    assert not for_collectives(traced(step, tmp_path))
