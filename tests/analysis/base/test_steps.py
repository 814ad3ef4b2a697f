import numpy as np
import pytest
from program import Program

import graphprof
from graphprof.analysis.base.repetition import step_edges


def forward(program, layers=8):
    program.kernel("embed", 20)
    for _ in range(layers):
        program.kernel("norm", 50)
        program.kernel("gemm", 300)
    program.kernel("head", 80)


def test_steps_are_found_from_repetition_and_not_from_layers(tmp_path):
    program = Program()
    for name in ("init_a", "init_b", "init_c"):
        program.kernel(name, 10)
    for _ in range(5):
        forward(program)
    device = program.gpu(tmp_path)
    assert [step.inferred for step in device.steps] == [True] * 5
    assert device.step_ns == 2_900_000


def test_one_pass_through_layers_has_no_steps(tmp_path):
    program = Program()
    forward(program, layers=24)
    device = program.gpu(tmp_path)
    assert (device.steps, device.step_ns, device.graphs.forecast_step_ns) == ((), None, None)


def test_a_step_may_differ_a_little_and_the_trace_may_end_inside_one(tmp_path):
    program = Program()
    for step in range(6):
        forward(program, layers=20)
        if step == 2:
            program.kernel("log", 5)
    program.kernel("embed", 20)
    program.kernel("norm", 50)
    assert len(program.gpu(tmp_path).steps) == 6


def test_identical_layers_are_told_from_steps_by_the_sync_between_steps(tmp_path):
    program = Program()
    for _ in range(4):
        for _ in range(12):
            program.kernel("gemm", 300)
        program.sync()
    assert len(program.gpu(tmp_path).steps) == 4


@pytest.mark.parametrize(
    ("prefill", "decode"),
    [
        ("step[EXTEND bs=2 toks=900]", "step[DECODE bs=32]"),
        ("execute_context_2(900)_generation_0(0)", "execute_context_0(0)_generation_32(32)"),
        ("execute_9_context_2(sq9sk9)_generation_0(sq0sk0)", "execute_32_context_0(sq0sk0)_generation_32(sq32sk9)"),
    ],
)
def test_a_servers_marks_keep_prefill_and_decode_apart(prefill, decode, tmp_path):
    program = Program()
    for mark, length in [(prefill, 9000), *[(decode, 2000)] * 3, (prefill, 9000), *[(decode, 2000)] * 9]:
        with program.inside(mark):
            program.kernel("attention", length)
    device = program.gpu(tmp_path)
    assert [step.phase for step in device.steps].count("decode") == 12
    assert dict(device.phase_step_ns) == {"prefill": 9_000_000, "decode": 2_000_000}
    assert (device.step_ns, device.steps[0].inferred) == (2_000_000, False)


def test_a_real_cpu_trace_of_a_loader_alone_has_no_ops_and_no_steps():
    torch = pytest.importorskip("torch")
    batches = iter(torch.utils.data.DataLoader(["a", "b", "c"] * 3, batch_size=3))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        list(batches)
    cpu = graphprof.analyze(profile).traces[0].cpu
    assert (cpu.ops, cpu.steps) == ((), ())
    assert cpu.dataloader_ns > 0


@pytest.mark.filterwarnings("ignore:Profiler won.t be using warmup")
@pytest.mark.parametrize("marked", [True, False])
def test_a_real_cpu_trace_gives_steps_ops_and_loader_time(marked, tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512))
    batches = iter(torch.utils.data.DataLoader(torch.randn(4 * 256, 512), batch_size=256))
    schedule = torch.profiler.schedule(wait=0, warmup=0, active=4) if marked else None
    with torch.profiler.profile(schedule=schedule, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for step in range(4):
            model(next(batches))
            if step < 3:
                profile.step()
    report = graphprof.analyze(profile)
    cpu = report.traces[0].cpu
    assert len(cpu.steps) == 4
    assert 0 < cpu.steps[1].dataloader_ns < cpu.dataloader_ns
    assert {op.name: op.calls for op in cpu.ops}["aten::addmm"] == 8
    assert "aten::addmm" in str(report)
    assert "data loader" in report.traces[0].headline


def test_steps_do_not_depend_on_what_the_kernels_are_called():
    """One step's last copy comes late, so which of the equally rare kernels marks a step makes a difference."""
    usual, uneven = [0] * 7 + [1, 2, 3, 4, 5], [0] * 6 + [1, 2, 0, 3, 4, 5]
    launches = np.array(usual * 3 + uneven + usual)
    random = np.random.default_rng(0)
    found = {tuple(step_edges(random.permutation(6)[launches], np.zeros(len(launches), bool))) for _ in range(30)}
    assert len(found) == 1


@pytest.mark.parametrize(("lookup", "steps"), [("indexSelectSmallIndex", 8), ("rotary_embedding_kernel", 0)])
def test_a_loop_that_never_waits_is_told_from_layers_by_its_token_lookup(tmp_path, lookup, steps):
    program = Program()
    program.kernel("prefill", 500)
    for _ in range(8):
        for name in (lookup, "norm", "gemv", "argmax"):
            program.kernel(name, 100)
    program.kernel("cat", 10)
    assert len(program.gpu(tmp_path).steps) == steps


@pytest.mark.parametrize(("other", "blocks"), [("gemm", 7), ("unrelated", 1)])
def test_gpus_that_repeat_one_block_share_a_period(tmp_path, other, blocks):
    """Only GPU 1 runs the loss, which shows that seven blocks make a step."""
    program = Program()
    for number in range(42):
        for program.device, name in enumerate((other, "gemm")):
            program.kernel(name, 900)
            program.kernel(f"{name}_norm", 100)
        if number % 7 == 6:
            program.kernel("loss", 1)
    first, second = program.report(tmp_path).devices
    assert (first.step_ns, second.step_ns) == pytest.approx((blocks * 10**6, 7 * 10**6), rel=0.01)


def test_gpus_share_a_period_where_the_end_of_one_block_was_lost(tmp_path):
    program = Program()
    for number in range(17):
        for program.device in (0, 1):
            for name in ("norm", "gemm", "add"):
                program.kernel(name, 1000, recorded=(program.device, number, name) != (0, 14, "norm"))
        if number % 7 == 6:
            program.kernel("loss", 1)
    assert [gpu.step_ns for gpu in program.report(tmp_path).devices] == pytest.approx([21 * 10**6] * 2, rel=0.01)
