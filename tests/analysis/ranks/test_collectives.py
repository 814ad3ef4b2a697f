import json

import numpy as np
import pytest
from program import Program

import graphprof
from graphprof.analysis.ranks.pairing import Ends, pair

TRANSFER = 1000
ELEMENTS = 25_000_000


def job(folder, compute, group=lambda rank: "0", drop=(), world_size=None, overlapped=False):
    """`compute[step][rank]` is the us before that rank joins the step's all-reduce. `drop` has (step, rank)."""
    ranks = range(len(compute[0]))
    for rank in ranks:
        peers = [each for each in ranks if group(each) == group(rank)]
        program = Program(distributedInfo={"rank": rank, "world_size": world_size or len(ranks)})
        program.wait(rank * 7_654_321)  # its clock is its own
        for step, lengths in enumerate(compute):
            program.kernel("gemm", lengths[rank], "aten::mm")
            wait = max(lengths[each] for each in peers) - lengths[rank]
            if overlapped:
                program.kernel("gemm", lengths[rank] + wait + TRANSFER, "aten::mm", stream=8)
            program.kernel("ncclDevKernel_Generic", wait + TRANSFER, recorded=(step, rank) not in drop)
            if (step, rank) not in drop:
                program.events[-1]["args"] |= {"Collective name": "allreduce", "dtype": "Float"}
                program.events[-1]["args"] |= {"In msg nelems": ELEMENTS, "Out msg nelems": ELEMENTS}
                program.events[-1]["args"] |= {"Process Group Name": group(rank), "Group size": len(peers)}
        program.save(folder / f"{rank}.json")
    return graphprof.analyze(folder)


def test_ranks_that_take_turns_do_hold_each_other_up(tmp_path):
    report = job(tmp_path, [[9000, 2000], [2000, 8000], [4000, 2000], [2000, 5000]])
    ranks, worst = report.ranks, report.ranks.late_arrivals[0]

    assert ranks.rows[0].comm_share == pytest.approx(ranks.rows[1].comm_share)
    assert ranks.stragglers == ()
    assert "rank 0 was 7 ms late to one all_reduce, running kernels such as aten::mm" in ranks.headline
    assert [(each.gpu[-1], each.late_ns // 1000) for each in ranks.late_arrivals] == list(
        zip("0110", [7000, 6000, 3000, 2000], strict=True)
    )
    assert (worst.transfer_ns, worst.bytes, worst.bus_gb_per_s) == (1000 * TRANSFER, 4 * ELEMENTS, 100)
    assert "take turns" in next(fix for fix in report.traces[0].fixes if fix.cause == "straggler").message


def test_the_straggler_fix_saves_what_being_on_time_would(tmp_path):
    (tmp_path / "even").mkdir()
    even = job(tmp_path / "even", [[4000] * 4] * 6)
    (tmp_path / "late").mkdir()
    late = job(tmp_path / "late", [[4000, 4000, 7000, 4000]] * 6)

    assert "None holds up the others" in even.ranks.headline
    saved = late.traces[0].devices[0].span_ns - even.traces[0].devices[0].span_ns
    for trace in late.traces:
        assert (trace.fixes[0].cause, trace.fixes[0].where) == ("straggler", "rank 2")
        assert trace.fixes[0].saving_ns == pytest.approx(saved, rel=0.01)
    assert "exposed_comm" not in {fix.cause for fix in late.traces[0].fixes}
    (finding,) = (each for each in late.traces[2].findings if each.kind == "straggler")
    assert finding.end_ns - finding.start_ns == 3_000_000
    assert late.to_pandas("collectives")[["calls", "bus_gb_per_s"]].values.tolist() == [[6, pytest.approx(150)]]


def test_waiting_that_compute_hides_gets_no_fix(tmp_path):
    report = job(tmp_path, [[4000, 7000]] * 6, overlapped=True)
    assert len(report.ranks.late_arrivals) == 6
    assert "straggler" not in {fix.cause for trace in report.traces for fix in trace.fixes}


def test_a_profiler_that_starts_late_makes_no_straggler(tmp_path):
    for rank, first_wait in enumerate([500_000, 0]):
        program = Program(distributedInfo={"rank": rank})
        for step in range(5):
            program.kernel("gemm", 4000)
            program.kernel("ncclDevKernel_AllReduce", TRANSFER + first_wait * (step == 0))
        program.save(tmp_path / f"{rank}.json")
    ranks = graphprof.analyze(tmp_path).ranks
    assert (ranks.stragglers, ranks.collectives[0].calls) == ((), 5)


def test_each_process_group_is_matched_alone(tmp_path):
    # By totals, ranks 2 and 3 spend least in collectives and would be called late.
    report = job(tmp_path, [[2000, 3000, 40000, 40000]] * 5, group=lambda rank: str(rank // 2))
    assert [straggler.row for straggler in report.ranks.stragglers] == [1]
    assert {(each.gpu, each.group) for each in report.ranks.late_arrivals} == {("rank 1", "0")}


def test_missing_records_and_ranks_are_said_and_do_not_shift_the_pairs(tmp_path):
    compute = [[3000 + 700 * step * step] * 2 for step in range(8)]
    compute[5][1] += 9000
    report = job(tmp_path, compute, drop={(0, 0), (7, 1)}, world_size=128)

    assert [(each.gpu, each.late_ns) for each in report.ranks.late_arrivals] == [("rank 1", 9_000_000)]
    assert "2 of 128 ranks" in report.ranks.headline
    assert "12 of the 14 recorded" in report.ranks.notes[1]
    assert f"{report.ranks.rows[0].busy_share:.0%}".replace("100", ">99") + " busy" in str(report)


def test_a_saved_report_keeps_its_matches(tmp_path):
    report = job(tmp_path, [[4000, 4000, 7000]] * 4)
    saved = tmp_path / "saved" / "report.json"
    saved.parent.mkdir()
    saved.write_text(json.dumps(report.to_dict()))
    assert graphprof.analyze(saved).to_dict() == report.to_dict()


@pytest.mark.parametrize("seed", range(20))
def test_pairs_are_true_whatever_the_offset_and_the_losses(seed):
    random = np.random.default_rng(seed)
    end = np.cumsum(random.integers(2_000_000, 20_000_000, 200))
    kind = random.integers(0, 3, 200) * (seed % 2)
    kept = [np.flatnonzero(random.random(200) > 0.1)[random.integers(0, 8) :] for _ in range(2)]
    offsets = 1_700_000_000 * 10**9 + random.integers(-(10**10), 10**10, 2)
    first, second = (
        Ends(kind[rows], end[rows] + offset + random.integers(0, 50_000, len(rows)), np.full(len(rows), 500_000))
        for rows, offset in zip(kept, offsets, strict=True)
    )
    expected = np.where(np.isin(kept[0], kept[1]), np.searchsorted(kept[1], kept[0]), -1)
    assert pair(first, second).tolist() == expected.tolist()
    unrelated = second._replace(end=np.sort(random.integers(end[0], end[-1], len(second.end))))
    assert (pair(first, unrelated) == -1).all()


@pytest.mark.parametrize(
    ("kernel", "matched"),
    [
        ("ncclDevKernel_SendRecv", []),
        ("ncclDevKernel_Generic", []),
        ("ncclDevKernel_AllGather_RING_LL", ["all_gather"]),
    ],
)
def test_a_coalesced_batch_is_matched_only_where_its_kernel_is_a_collective(tmp_path, kernel, matched):
    for rank in range(2):
        program = Program(distributedInfo={"rank": rank})
        for _ in range(6):
            program.kernel("gemm", 2000 + 3000 * rank, "aten::mm")
            with program.inside("nccl:coalesced"):
                program.kernel(kernel, 4000 - 3000 * rank)
        program.save(tmp_path / f"{rank}.json")
    assert [each.name for each in graphprof.analyze(tmp_path).ranks.collectives] == matched
