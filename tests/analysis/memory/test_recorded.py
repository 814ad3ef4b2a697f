"""Recordings of an H100, against the allocator's own counters from the same programs."""

import pytest
from allocating import MIB, RECORDED

import graphprof


def memory_of(name):
    return graphprof.analyze(RECORDED / name).traces[0].memory[0]


@pytest.mark.parametrize(
    ("name", "peak", "phase", "parameters", "doubled", "remedy"),
    [
        ("logits.json.gz", 12662009344, "backward", 550019072, 23458475520, "chunked_loss"),
        ("optimizer.json.gz", 9465693696, "optimizer", 1879506944, 9465694720, "fused_optimizer"),
    ],
)
def test_the_peak_its_parts_and_twice_the_batch(name, peak, phase, parameters, doubled, remedy):
    memory = memory_of(name)

    assert (memory.peak_bytes, memory.peak_phase, memory.growth_bytes) == (peak, phase, 0)
    assert sum(memory.at_peak_bytes.values()) == peak
    assert (memory.at_peak_bytes["parameter"], memory.at_peak_bytes["optimizer"]) == (parameters, 2 * parameters)
    assert memory.peak_at_twice_the_batch_bytes == pytest.approx(doubled, rel=0.02)
    assert memory.remedies[0].remedy == remedy


@pytest.mark.parametrize(
    ("name", "where"), [("leak.json.gz", "aten::to"), ("leak.pickle", "record_memory.py:61 (step)")]
)
def test_a_leak_is_named_in_the_headline_and_has_its_source(name, where):
    trace = graphprof.analyze(RECORDED / name).traces[0]

    assert trace.headline.endswith("memory grows by 16 MiB a step.")
    assert [(each.where, each.bytes) for each in trace.memory[0].growing] == [(where, 16 * MIB)]
    assert trace.memory[0].remedies[0].remedy == "release"


@pytest.mark.parametrize("suffix", ["json.gz", "pickle"])
@pytest.mark.parametrize(("reason", "remedies"), [("full", []), ("fragmented", ["expandable_segments"])])
def test_running_out_leads_the_report(reason, remedies, suffix):
    report = graphprof.analyze(RECORDED / f"{reason}.{suffix}")
    [memory] = report.traces[0].memory

    assert (memory.out_of_memory.reason, memory.out_of_memory.requested_bytes) == (reason, 1536 * MIB)
    assert (memory.peak_bytes, memory.reserved_bytes) == (7584350208, 8524922880)
    assert [each.remedy for each in memory.remedies] == remedies
    assert str(report).startswith("GPU 0 ran out of memory") and "Nothing to fix" not in str(report)


def test_a_sessions_recording_names_the_modules_and_lines_and_its_savings_hold():
    memory = memory_of("convolutions.json.gz")  # of an H200, from benchmarks/memory.py

    measured = {"checkpoint": 1213872128, "bf16": 1035098624, "gradient_accumulation": 1035106304}
    assert {each.remedy: each.saving_bytes for each in memory.remedies} == pytest.approx(measured, rel=0.02)
    assert "the 8 Block modules" in memory.remedies[0].advice and memory.remedies[0].cost_ns > 0
    assert memory.holders[0].where == "benchmarks/memory.py:58 (forward), aten::conv2d"


def test_the_one_that_ran_out_leads_a_report_of_several():
    report = graphprof.analyze([RECORDED / "leak.pickle", RECORDED / "full.pickle"])

    assert str(report).startswith("GPU 0 ran out of memory")


def test_a_trace_without_allocations_says_nothing_of_memory(whitespace):
    assert whitespace.traces[0].memory == ()
    assert "At the peak" not in str(whitespace)
