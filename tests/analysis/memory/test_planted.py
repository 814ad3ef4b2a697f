"""Imagined programs whose growth, failure and parts are known."""

import re

import msgspec
import pytest
from allocating import MIB, Allocating, frames, segment, snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

import graphprof
from graphprof.common.allocator import AllocatorRecord, KnownTensor, Request
from graphprof.common.record import SessionRecord
from graphprof.views.html import page

BACKWARD = "autograd::engine::evaluate_function: MulBackward0"


@pytest.mark.parametrize(
    ("kept", "growth"),
    [
        ([8, 8, 8], 8),
        ([500, 8, 8, 8], 8),
        ([500, 0, 0], 0),  # the optimizer's state
        ([500, 60, 0, 0], 0),
        ([0, 0, 0, 0, 60], 0),
        ([8, 8, 8, 8, 0, 0, 0], 0),  # a queue that has filled
        ([0, 8, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0], 2),
        ([500, 0], 0),
        ([500, 8], None),
        ([500], None),
    ],
)
def test_only_what_goes_on_is_growth(tmp_path, kept, growth):
    program = Allocating()
    for number in program.steps(len(kept)):
        for _ in range(3):
            program.release(program.allocate(30 * MIB))
        if kept[number]:
            program.allocate(kept[number] * MIB, "aten::clone")

    memory = program.memory(tmp_path)
    assert memory.growth_bytes == (growth and growth * MIB)
    assert [(each.where, each.bytes) for each in memory.growing] == ([("aten::clone", growth * MIB)] if growth else [])


@pytest.mark.parametrize(
    ("sizes", "growth"), [([10, 14, 23, 40], 0), ([10, 30, 20, 40, 50, 60], 0), ([10, 20, 30, 40], 10)]
)
def test_an_output_of_varying_size_is_no_leak_but_one_that_is_appended_to_grows(tmp_path, sizes, growth):
    program, last = Allocating(), None
    for number in program.steps(len(sizes)):
        new = program.allocate(sizes[number] * MIB, "aten::cat")
        if last:
            program.release(last)
        last = new

    assert program.memory(tmp_path).growth_bytes == growth * MIB


def test_layers_are_not_taken_for_steps(tmp_path):
    program = Allocating()
    for _ in range(24):
        program.allocate(8 * MIB)

    assert program.memory(tmp_path).growth_bytes is None


def train(program, steps):
    """Weights of 10 MiB, 40 MiB of activations, and an Adam that makes a temporary of 50 MiB."""
    gradient = None
    for _ in program.steps(steps):
        if gradient:
            program.release(gradient)
        saved = program.allocate(40 * MIB)
        with program.inside(BACKWARD, "cpu_op"):
            gradient = program.allocate(10 * MIB)
            program.release(saved)
        with program.inside("Optimizer.step#Adam.step"):
            program.release(program.allocate(50 * MIB, "aten::_foreach_sqrt"))


def test_a_remedy_saves_only_down_to_the_next_peak(tmp_path):
    train(program := Allocating(), 3)

    memory = program.memory(tmp_path)
    assert (memory.peak_phase, memory.peak_op) == ("optimizer", "aten::_foreach_sqrt")
    assert [size // MIB for size in memory.at_peak_bytes.values()] == [10, 10, 20, 0, 120]
    assert [(each.remedy, each.saving_bytes) for each in memory.remedies] == [("fused_optimizer", 10 * MIB)]
    assert memory.peak_at_twice_the_batch_bytes == 190 * MIB


def checkpointed(folder, op="aten::gelu", stem="aten::mul", extra_us=(0, 0, 0)):
    """The remedy for four blocks that each launch 10 us of work, and in each step this much more."""
    program = Allocating()
    for number in program.steps(len(extra_us)):
        blocks = [program.allocate(MIB, stem)]
        for block in range(4):
            with program.inside(f"nn.Module: Block_{block}", "python_function"):
                blocks += [program.allocate(40 * MIB, op), program.allocate(MIB)]
                program.kernel("disturbed", extra_us[number])
        with program.inside(BACKWARD, "cpu_op"):
            program.release(program.allocate(MIB))
            for block in reversed(blocks):
                program.release(block)
    return next(each for each in program.memory(folder).remedies if each.remedy == "checkpoint")


def test_repeated_work_costs_what_it_does_in_the_usual_step(tmp_path):
    assert checkpointed(tmp_path, extra_us=(100, 100, 900)).cost_ns == 4 * 110_000


@pytest.mark.parametrize(("where", "changes_results"), [("op", True), ("stem", False)])
def test_a_checkpoint_around_batch_norm_changes_results(tmp_path, where, changes_results):
    remedy = checkpointed(tmp_path, **{where: "aten::batch_norm"})
    assert remedy.changes_results == ("running statistics" in remedy.advice) == changes_results


def test_remedies_for_the_cpus_memory_speak_of_no_gpu(tmp_path):
    program = Allocating()
    for _ in program.steps(4):
        with program.inside("aten::relu", "cpu_op", **{"Input Dims": [[64, 64]]}):
            program.held += 400 * MIB
            program.note("[memory]", 400 * MIB, Addr=1)
        with program.inside(BACKWARD, "cpu_op"):
            program.held += MIB
            program.note("[memory]", MIB, Addr=program.now)
            program.held -= 400 * MIB
            program.note("[memory]", -400 * MIB, Addr=1)
    for event in program.events:
        event["args"] |= {"Device Type": 0, "Device Id": -1} if event["name"] == "[memory]" else {}

    remedies = program.memory(tmp_path).remedies
    assert [each.remedy for each in remedies] == ["release", "gradient_accumulation"]
    assert not [each for each in remedies if re.search(r"GPU|\.cpu\(\)|launch", each.advice + each.cost)]


def test_a_sessions_record_gives_frozen_weights_and_the_line_of_each_use_of_an_address(tmp_path):
    program, requests = Allocating(), []
    for number, size in enumerate([8 * MIB, 16 * MIB, 4 * MIB]):
        requests.append(Request(0, address := program.allocate(size), size, 10**7 + program.now, number))
        program.release(address)
    stacks = {"frames": ("a.py(1): f", "a.py(2): f", "a.py(3): f"), "stacks": ((0,), (1,), (2,))}
    allocator = AllocatorRecord((KnownTensor(0, 7, 70 * MIB, "parameter"),), requests=tuple(requests[1:]), **stacks)
    program.top_level["graphprof"] = msgspec.to_builtins(SessionRecord(allocator=allocator))

    memory = program.memory(tmp_path)
    assert (memory.peak_line, memory.at_peak_bytes["parameter"]) == ("a.py:2 (f)", 70 * MIB)


def test_a_workspace_that_an_op_did_without_is_no_failure(tmp_path):
    program = Allocating()
    with program.inside("aten::conv2d", "cpu_op"):
        program.fail(5000 * MIB)
        program.allocate(MIB, "aten::empty")

    assert program.memory(tmp_path).out_of_memory is None


def test_a_failure_that_the_program_caught_says_so(tmp_path):
    program = Allocating()
    program.fail(5000 * MIB)
    program.allocate(MIB)

    failure = program.memory(tmp_path).out_of_memory
    assert failure.went_on and failure.message.endswith("The program went on.")


def test_a_trace_with_graphs_does_not_say_whether_free_memory_is_fragmented(tmp_path):
    program = Allocating()
    program.replay(("work", 50))
    program.fail(200 * MIB)

    memory = program.memory(tmp_path)
    assert (memory.out_of_memory.reason, memory.remedies) == ("unknown", ())


@pytest.mark.parametrize(
    ("options", "reason", "remedies"),
    [({"pool": (1, 0)}, "full", 0), ({}, "fragmented", 1), ({"is_expandable": True}, "fragmented", 0)],
)
def test_a_private_pool_is_not_fragmentation(tmp_path, options, reason, remedies):
    segments = [segment(1 << 32, 100 * MIB, 100 * MIB), segment(2 << 32, 900 * MIB, MIB, **options)]
    path = snapshot(tmp_path, segments, [{"action": "oom", "size": 200 * MIB, "device_free": 0}])

    [memory] = graphprof.analyze(path).traces[0].memory
    assert (memory.out_of_memory.reason, len(memory.remedies)) == (reason, remedies)
    assert memory.graph_pool_bytes == 900 * MIB * ("pool" in options)


def test_a_snapshot_with_no_history_has_the_lines_of_its_blocks(tmp_path):
    stack = frames(
        ("??", 0, "c10::cuda::malloc"),
        ("/env/site-packages/torch/nn/modules/module.py", 930, "_apply"),
        ("/src/train.py", 12, "main"),
    )
    path = snapshot(tmp_path, [segment(1 << 32, 100 * MIB, 30 * MIB, 20 * MIB, stack=stack)])

    [holder] = graphprof.analyze(path).traces[0].memory[0].holders
    assert (holder.where, holder.part, holder.bytes, holder.blocks) == (
        "/src/train.py:12 (main)",
        "parameter",
        50 * MIB,
        2,
    )


RANGES = [BACKWARD, "aten::linear", "aten::cross_entropy_loss", "Optimizer.step#AdamW.step", "ProfilerStep#"]
RANGES += ["nn.Module: Block_0", "nn.Module: Block_1", "autograd::engine::evaluate_function: MmBackward0"]
EVENTS = st.tuples(st.sampled_from(["[memory]"] * 9 + ["[OutOfMemory]"]), st.integers(-40, 60), st.integers(1, 6))


@settings(max_examples=100)
@given(st.lists(st.tuples(st.lists(st.sampled_from(RANGES), max_size=2), st.lists(EVENTS, max_size=4)), max_size=14))
@pytest.mark.slow
def test_whatever_the_events_the_parts_add_up_and_the_report_opens_again(tmp_path_factory, ranges):
    folder, program = tmp_path_factory.mktemp("any"), Allocating()
    program.allocate(MIB)
    peak = program.held
    for number, (names, events) in enumerate(ranges):
        start = program.now
        for name, size, address in events:
            program.held = max(program.held + size * MIB * (name == "[memory]"), 0)
            program.note(name, size * MIB, Addr=address)
            peak = max(peak, program.held)
        for name in names:
            category = "cpu_op" if "::" in name else "python_function" if "nn." in name else "user_annotation"
            program.event(category, name + str(number) * name.endswith("#"), start, program.now - start)

    report = graphprof.analyze(program.save(folder / "trace.json"))
    [memory] = report.traces[0].memory
    assert memory.peak_bytes == peak == sum(memory.at_peak_bytes.values())
    assert min(memory.at_peak_bytes.values()) >= 0 and "<memory-chart" in page(report)
    (folder / "report.json").write_bytes(msgspec.json.encode(report.to_dict()))
    assert graphprof.analyze(folder / "report.json").traces[0].memory == (memory,)
