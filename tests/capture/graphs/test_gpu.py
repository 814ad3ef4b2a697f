"""attach(graphs=True) on real graphs."""

import collections
import gc
import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import graphprof
from graphprof.analysis.diagnose import diagnose
from graphprof.trace.model import WorkKind
from graphprof.trace.read import read_trace

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:graphs=True has no effect")]

PROGRAMS = Path(__file__).parent / "programs"
SOLVER_PROGRAMS = Path(__file__).parents[2] / "switches" / "programs"


class Kernel(NamedTuple):
    launch: tuple
    ns: int
    replayed: bool
    op: str | None
    shapes: str | None
    module: str | None
    line: str | None
    backward: bool


@pytest.fixture
def workloads(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    return importlib.import_module("workloads")


@pytest.fixture
def attached():
    with graphprof.attach(graphs=True):
        yield


def kernels_of(path):
    trace = read_trace(path)
    finder = diagnose(trace).devices[0].device.origins
    work, origins = trace.work, finder.work
    return [
        Kernel(
            (trace.names[work.name[row]], work.size[row]),
            work.end[row] - work.start[row],
            finder.replayed[row],
            *(origins.name(column[row]) for column in (origins.op, origins.shapes, origins.module, origins.line)),
            origins.backward[row],
        )
        for row in range(len(work))
        # The driver may run a graph's copy as a kernel of its own.
        if work.kind[row] == WorkKind.KERNEL and not trace.names[work.name[row]].startswith(("memcpy", "memset"))
    ]


def profiled(step, folder, **options):
    with torch.profiler.profile(**options) as profile:
        step()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(folder / "trace.json"))
    return kernels_of(folder / "trace.json")


def replayed(kernels):
    return [kernel for kernel in kernels if kernel.replayed]


def share_like_eager(graphed, eager, field):
    """Of replayed kernel time. The nth run of a kernel is held against its nth run in the eager trace."""
    runs = collections.defaultdict(collections.deque)
    for kernel in eager:
        runs[kernel.launch].append(getattr(kernel, field))
    pairs = [(kernel, runs[kernel.launch].popleft()) for kernel in graphed if runs[kernel.launch]]
    same = sum(kernel.ns for kernel, value in pairs if kernel.replayed and value and getattr(kernel, field) == value)
    return same / sum(kernel.ns for kernel in replayed(graphed))


@pytest.mark.parametrize(
    "name", ["training", "convolutions", "two_streams", "graphed_callables", "compiled_training", "static_cache_decode"]
)
def test_replayed_kernels_get_the_ops_and_shapes_of_the_eager_run(workloads, attached, tmp_path, name):
    if name == "static_cache_decode":
        pytest.importorskip("transformers")
    step = getattr(workloads, name)()
    for _ in range(3):
        step()
    graphed = profiled(step, tmp_path, record_shapes=name == "static_cache_decode")  # which may capture at any call
    with graphprof.no_graphs():
        eager = profiled(step, tmp_path, record_shapes=True)
    assert not replayed(eager)
    shares = {field: share_like_eager(graphed, eager, field) for field in ("op", "shapes")}
    assert min(shares.values()) >= 0.95, shares
    if name == "compiled_training":
        assert {kernel.backward for kernel in replayed(graphed)} == {False, True}
        assert all("workloads.py" in kernel.line for kernel in replayed(graphed))


def test_layers_with_the_same_kernels_keep_their_own_modules(workloads, attached, tmp_path):
    kernels = replayed(profiled(workloads.graphed_callables(), tmp_path))
    passes = list(dict.fromkeys((kernel.module.split("/")[0], bool(kernel.backward)) for kernel in kernels))
    (first, _), (second, _) = passes[:2]
    assert passes == [(first, False), (second, False), (second, True), (first, True)]
    assert all("workloads.py" in kernel.line for kernel in kernels)


def test_no_result_and_no_kernel_changes(workloads, tmp_path):
    def run():
        step = workloads.training()
        return [kernel.launch for kernel in profiled(step, tmp_path)], step().item()

    plain = run()
    with graphprof.attach(graphs=True):
        assert run() == plain


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_capture_under_the_programs_own_profiler(workloads, attached, tmp_path, warmup):
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=warmup, active=2 - warmup)) as profile:
        profile.add_metadata("mine", "kept")
        step = workloads.convolutions()
        profile.step()
        step()
    profile.export_chrome_trace(str(path := tmp_path / "own.json"))
    assert json.loads(path.read_text())["mine"] == "kept"
    for kernels in (kernels_of(path), profiled(step, tmp_path)):
        assert "aten::cudnn_convolution" in {kernel.op for kernel in replayed(kernels)}
        assert all(kernel.op for kernel in replayed(kernels))


def test_no_collection_frees_an_old_graph_in_a_capture(workloads, attached):
    x, cycle = torch.ones(4, device="cuda"), [workloads.convolutions()]
    cycle.append(cycle)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        del cycle
        x.add_(len([[] for _ in range(1_000_000)]))  # enough new objects for a full collection
    graph.replay()
    assert x[0].item() == 1_000_001 and gc.isenabled()


def test_a_graph_from_before_attach_stays_unnamed(workloads, tmp_path):
    earlier = workloads.convolutions()
    with graphprof.attach(graphs=True):
        later = workloads.convolutions()
        assert {kernel.op for kernel in replayed(profiled(earlier, tmp_path))} == {None}
        assert all(kernel.op for kernel in replayed(profiled(later, tmp_path)))


def test_a_trace_with_no_host_ops_is_named_too(workloads, attached, tmp_path):
    kernels = profiled(workloads.convolutions(), tmp_path, activities=[torch.profiler.ProfilerActivity.CUDA])
    assert {bool(kernel.op) for kernel in replayed(kernels)} == {True}


def run_script(source, *args):
    command = [sys.executable, "-c", source, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("GraphprofWarning") == done.stderr.count("CUPTI, stays attached") == 1
    return done.stdout


# A broken capture leaves torch's random generator unusable, so this has a process of its own.
BROKEN_CAPTURE = """
import graphprof, torch
graphprof.attach(graphs=True)
x = torch.ones(4, device="cuda")
try:
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()
except RuntimeError as error:
    print("capture" in str(error), torch.autograd._profiler_enabled(), torch.autograd.profiler._is_profiler_enabled)
"""


def test_a_broken_capture_raises_torchs_own_error_and_leaves_no_profiler():
    assert run_script(BROKEN_CAPTURE).split() == ["True", "False", "False"]


# Any earlier profile in the process would have the same effect as attach().
LOOP = """
import collections, sys, graphprof, torch
graphprof.attach(graphs=True)
{build}
step()
with torch.profiler.profile() as profile:
    step()
print(max(collections.Counter(event.name for event in profile.events() if event.device_type.name == "CUDA").values()))
"""


@pytest.mark.parametrize("early_profile_until", ["2.0", "9.0"])
def test_a_quadrants_loop_shows_every_iteration(early_profile_until):
    """Both times for the empty profile are tried, whichever this torch gets."""
    pytest.importorskip("quadrants")
    choose = "from graphprof.capture.graphs import loops\n"
    choose += f"loops.FIRST_TORCH_WITHOUT_EARLY_PROFILE = {early_profile_until!r}"
    build = "sys.path.insert(0, sys.argv[1]); import solver; step = solver.make()"
    assert run_script(choose + LOOP.format(build=build), SOLVER_PROGRAMS).split()[-1] == "50"


def test_a_cuda_cpp_loop_shows_every_iteration(tmp_path):
    if not shutil.which("nvcc") or torch.__version__ >= "2.13":
        pytest.skip("needs nvcc, and a torch on which graphprof profiles as soon as CUDA starts")
    library = tmp_path / "loop.so"
    flags = ["-arch=native", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run(["nvcc", *flags, "-o", library, PROGRAMS / "while_loop.cu"], check=True)
    build = (
        "import ctypes; torch.zeros(1, device='cuda'); loop = ctypes.CDLL(sys.argv[1]); assert loop.build() == 0; "
        "step = lambda: loop.run(100)"
    )
    assert run_script(LOOP.format(build=build), library).split()[-1] == "100"
