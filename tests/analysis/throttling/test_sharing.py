import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from program import Program

import graphprof

MODEL = [("norm", 40), ("gemm", 700), ("attention", 450), ("gemm", 180), ("add", 30), ("gelu", 90), ("gemm", 900)]


def run(kernels, slice_us=0, turn_us=2050, begin_us=0, seed=0, speed=lambda ran: 1):
    """The program, and the time that it lost: after each turn of its own, another process has the GPU for a slice."""
    program, noise, ran, turn_ends, lost = Program(), random.Random(seed), 0, begin_us + turn_us, 0
    for name, length in kernels:
        length *= noise.uniform(0.99, 1.01) * speed(ran)
        ran += length
        while slice_us and ran > turn_ends:
            turn_ends += turn_us * noise.uniform(0.98, 1.02)
            length, lost = length + slice_us, lost + slice_us
        program.kernel(name, round(length, 3))
    return program, lost * 1000


def test_a_real_neighbour_that_starts_midway(samples):
    trace = graphprof.analyze(samples.parent / "tests/traces/shared-gpu-midway.json.gz").traces[0]
    gpu = trace.devices[0]

    assert (gpu.shared_ns, gpu.shared_wait_ns) == (pytest.approx(109.5e6, rel=0.01), 0)
    assert gpu.clock.throttled is None
    assert (trace.fixes[0].cause, trace.fixes[0].saving_ns) == ("shared_gpu", pytest.approx(gpu.shared_ns, rel=0.01))


def test_real_slices_inside_and_between_a_graphs_kernels(samples):
    trace = graphprof.analyze(samples.parent / "tests/traces/shared-gpu-graph.json.gz").traces[0]
    gpu = trace.devices[0]

    assert (gpu.shared_ns, gpu.shared_wait_ns) == pytest.approx((47.7e6, 44e6), rel=0.02)
    assert trace.fixes[0].step_after_ns == pytest.approx(30 * 130e3, rel=0.03)
    assert "another process" in next(finding for finding in trace.findings if finding.kind == "queued").message


def test_a_real_training_step_loses_what_it_gains_alone(samples):
    """With the H200 to themselves, the same six steps kept it busy for 74.3 ms."""
    gpu = graphprof.analyze(samples.parent / "tests/traces/shared-gpu-train.json.gz").traces[0].devices[0]

    assert gpu.busy_ns - gpu.shared_ns == pytest.approx(74.3e6, rel=0.01)


def test_a_real_launch_bound_step_meets_the_slices_as_waits(samples):
    gpu = graphprof.analyze(samples.parent / "tests/traces/shared-gpu-light.json.gz").traces[0].devices[0]

    assert gpu.shared_ns == 0
    assert gpu.shared_wait_ns > 0.9 * gpu.gap_ns["queued"] > 0.7 * gpu.span_ns


@pytest.mark.parametrize("name", ["contention", "graph-host-node", "gemm-throttle-recover", "gemm-growing"])
def test_real_traces_of_a_gpu_that_was_not_shared(samples, name):
    gpu = graphprof.analyze(samples / f"{name}.json.gz").traces[0].devices[0]

    assert (gpu.shared_ns, gpu.shared_wait_ns) == (0, 0)


@settings(max_examples=20)
@given(
    st.sampled_from([MODEL, [("gemm", 1460)], [("add", 130)], MODEL[:2]]),
    st.sampled_from([1200, 2500, 5000]),
    st.sampled_from([0, 60_000]),
    st.integers(0, 9),
)
@pytest.mark.slow
def test_the_time_lost_is_measured_and_is_no_throttling(tmp_path_factory, step, slice_us, begin_us, seed):
    program, lost = run(step * (200_000 // sum(us for _, us in step)), slice_us, begin_us=begin_us, seed=seed)
    gpu = program.gpu(tmp_path_factory.mktemp("shared"))

    assert gpu.shared_ns == pytest.approx(lost, rel=0.02)
    assert gpu.clock.throttled is None


def test_turns_that_stay_exactly_in_step_with_the_program_are_not_claimed(tmp_path):
    """Every 13 turns take 19 kernels here, so the delays could as well be the program's own."""
    program, _ = run([("gemm", 1400)] * 142, 2500, begin_us=60_000)
    gpu = program.gpu(tmp_path)

    assert (gpu.shared_ns, gpu.clock.throttled) == (0, None)


def test_throttling_is_still_seen_on_a_shared_gpu(tmp_path):
    program, lost = run(MODEL * 150, 2500, speed=lambda ran: 1.15 if ran > 50_000 else 1)
    gpu = program.gpu(tmp_path)

    assert gpu.shared_ns == pytest.approx(lost, rel=0.02)
    assert gpu.clock.slowdown == pytest.approx(0.13, abs=0.015)


def test_kernels_longer_than_a_turn_are_not_called_throttled(tmp_path):
    program, _ = run([("gemm", 6000), ("conv", 5000), ("attention", 7000)] * 20, 2500, begin_us=100_000)

    assert program.gpu(tmp_path).clock.throttled is None


def at_random(share, seed=1):
    chance = random.Random(seed)
    return [("gemm", 2600 if chance.random() < share else 130) for _ in range(1000)]


@pytest.mark.parametrize(
    "kernels",
    [
        ([("gemm", 130)] * 15 + [("gemm", 2600)]) * 40,
        ((([("norm", 200), ("attention", 150)] * 5 + [("norm", 200), ("attention", 2600)]) * 4) + MODEL) * 6,
        at_random(0.06),
        at_random(0.4),
        [("gemm", 1000 + 10 * step) for step in range(300)],
        [("gemm", 130)] * 300 + [("gemm", 2600)] * 30,
        [("gemm", 300), ("ncclDevKernel_AllReduce", 100)] * 3 * 40 + [("ncclDevKernel_AllReduce", 2600)] * 20,
    ],
    ids=[
        "a large shape each step",
        "a global layer",
        "rare large inputs",
        "two inputs",
        "growing",
        "a new phase",
        "NCCL",
    ],
)
def test_slow_kernels_of_the_programs_own(tmp_path, kernels):
    assert run(kernels)[0].gpu(tmp_path).shared_ns == 0


@pytest.mark.parametrize(("ranks", "expected"), [(1, True), (8, False)])
def test_slices_that_land_only_between_short_kernels(tmp_path, ranks, expected):
    program, chance = Program(distributedInfo={"rank": 0, "world_size": ranks}), random.Random(0)
    left = waited = 0
    for number in range(2000):
        wait = 2440 if left <= 0 else 0
        left, waited = (chance.uniform(1900, 2100) if wait else left) - 50, waited + wait
        program.kernel(f"small{number % 7}", 50, wait=wait)

    assert program.gpu(tmp_path).shared_wait_ns == pytest.approx((waited - 2440) * 1000 * expected, rel=0.01)
