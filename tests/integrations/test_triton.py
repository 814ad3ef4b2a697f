"""graphprof.do_bench: its logic on a simulated GPU, and then with the real Triton on a real one."""

import contextlib
import inspect
import itertools
import subprocess
import sys
from types import SimpleNamespace

import pytest
from simulated_gpu import SimulatedGpu, simulate

import graphprof

with contextlib.suppress(ImportError):
    import triton.language as tl  # a kernel finds names only among its module's globals


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimulatedGpu()
    gpu.used = simulate(monkeypatch, gpu)
    return gpu


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2.2),
        ({"return_mode": "min"}, 2.0),
        ({"return_mode": "max"}, 2.8),
        ({"return_mode": "median"}, 2.0),
        ({"return_mode": "all"}, [2.0, 2.0, 2.0, 2.2, 2.8]),
        ({"quantiles": (0.5, 0.875, 0), "return_mode": "max"}, [2.0, 2.5, 2.0]),
        ({"quantiles": [1]}, 2.8),
    ],
)
def test_what_it_returns(gpu, options, expected):
    times = iter([2.0, 2.0, 2.0, 2.0, 2.0, 2.2, 2.8])  # the first call, the trial, and five bursts of one sample

    result = graphprof.do_bench(lambda: next(times), rep=1, **options)

    assert result == pytest.approx(expected) and type(result) is type(expected)
    assert gpu.used[0]["cold_l2"]


@pytest.mark.parametrize(("call_ms", "rep"), [(0.1, 100), (1.4, 30), (9, 200), (1, 1000)])
def test_the_gpu_works_for_about_rep_ms(gpu, call_ms, rep):
    graphprof.do_bench(lambda: call_ms, rep=rep)

    assert sum(gpu.bursts) == pytest.approx(rep, rel=0.1)


def test_configs_timed_one_after_another_all_get_their_cool_time(gpu):
    lengths = [1.5, 1.45, 1.4, 1.35]

    assert [graphprof.do_bench(lambda ms=ms: ms) for ms in lengths] == pytest.approx(lengths)


def test_a_clock_that_does_not_hold_gives_a_warning_and_a_number(gpu):
    gpu.heat_ms, gpu.cooling = 300, 0

    with pytest.warns(graphprof.GraphprofWarning, match="GPU at about 1,485 MHz"):
        assert graphprof.do_bench(lambda: 1.5) == pytest.approx(2)


def test_gradients_are_cleared_before_every_call(gpu):
    tensor, seen = SimpleNamespace(grad="old"), set()

    def backward():
        seen.add(tensor.grad)
        tensor.grad = "new"
        return 1.0

    graphprof.do_bench(backward, grad_to_none=itertools.repeat(tensor, 1))

    assert seen == {None}


@pytest.mark.parametrize("options", [{"fn": 1}, {"rep": -1}, {"warmup": "1"}, {"quantiles": [50]}, {"return_mode": ""}])
def test_a_bad_argument_is_named_before_anything_runs(options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} "):
        graphprof.do_bench(**{"fn": pytest.fail, **options})


COMPILED = """
import functools, sys, {first}, graphprof
timer = functools.partial(graphprof.do_bench, rep=25)
import torch.utils._triton, triton, triton.language as tl

torch.utils._triton.has_triton = lambda: True  # or with no GPU, torch would not know a Triton kernel for one

def kernel(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1)

configs = [triton.Config(dict(BLOCK=size)) for size in (4, 8)]
for each in (None, timer):
    tuned = triton.autotune(configs, key=[], do_bench=each)(triton.jit(kernel))
    for size in (8, 16):
        launch = torch.compile(lambda x: tuned[(1,)](x), backend=lambda graph, inputs: lambda *_: (), fullgraph=True)
        launch(torch.ones(size))
    print("compiled", file=sys.stderr)
"""


@pytest.mark.slow
@pytest.mark.parametrize("first", ["os", "torch._dynamo"])
def test_it_says_when_torch_compile_ignores_it(tmp_path, first):
    """The backend runs nothing, so this needs Triton but no GPU."""
    pytest.importorskip("triton")
    (tmp_path / "job.py").write_text(COMPILED.format(first=first))

    done = subprocess.run([sys.executable, "-Walways", tmp_path / "job.py"], capture_output=True, text=True, check=True)

    warnings = [part.count("times the configs of kernel itself") for part in done.stderr.split("compiled\n")]
    assert warnings == [0, 1, 0]


@pytest.mark.gpu
def test_it_has_tritons_signature_and_kinds_of_result():
    theirs = pytest.importorskip("triton.testing").do_bench
    x = pytest.importorskip("torch").ones(1 << 24, device="cuda")

    def parameters(function):
        return [(each.name, each.default, each.kind) for each in inspect.signature(function).parameters.values()]

    assert parameters(graphprof.do_bench) == parameters(theirs)
    for options in ({}, {"quantiles": [0.5]}, {"quantiles": (0.5, 0.2, 0.8)}, {"return_mode": "all"}):
        assert type(graphprof.do_bench(x.neg_, 1, 5, **options)) is type(theirs(x.neg_, 1, 5, **options))
    assert graphprof.do_bench(x.neg_, quantiles=[0.5]) == pytest.approx(theirs(x.neg_, quantiles=[0.5]), rel=0.15)


@pytest.mark.gpu
def test_the_autotuner_picks_the_fastest_config_and_skips_one_that_cannot_launch():
    triton = pytest.importorskip("triton")
    torch = pytest.importorskip("torch")

    def refuse(arguments):
        raise triton.runtime.errors.OutOfResources(2, 1, "shared memory")

    configs = [triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 1024}), triton.Config({"BLOCK": 16})]
    configs.insert(0, triton.Config({"BLOCK": 2048}, pre_hook=refuse))

    @triton.autotune(configs, key=[], do_bench=graphprof.do_bench, restore_value=["x"])
    @triton.jit
    def add_one(x, BLOCK: tl.constexpr):
        places = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(places, tl.load(places) + 1)

    x = torch.zeros(1 << 20, device="cuda")
    add_one[lambda config: (len(x) // config["BLOCK"],)](x)

    assert add_one.best_config.kwargs == {"BLOCK": 1024}
    assert x.eq(1).all()
