import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from program import Program

import graphprof

# (kernel, op). One kernel serves two ops, and only its place tells them apart.
LAYER = [("norm", "aten::layer_norm"), ("gemm", "aten::addmm"), ("softmax", "aten::softmax"), ("gemm", "aten::bmm")]


def model(layers=3):
    """(kernel, op, module, length). The length identifies a kernel's place, and plays no part in matching."""
    kernels = [("embed", "aten::embedding", "embed")]
    kernels += [(*kernel, f"layer{number}") for number in range(layers) for kernel in LAYER]
    return [(*kernel, 10 + place) for place, kernel in enumerate([*kernels, ("gemm", "aten::mm", "head")])]


def run_eagerly(program, kernels, **options):
    for name, op, module, length in kernels:
        with program.inside(module):
            program.kernel(name, length, op, shapes=[[length]], **options)


def eager_program(kernels, steps=3):
    program = Program()
    run_eagerly(program, kernels * steps)
    return program


def graphed_program(kernels, steps=5, **options):
    program = Program()
    for _ in range(steps):
        program.replay(*[(name, length, options) for name, _, _, length in kernels])
    return program


def compared(folder, graphed, eager):
    return graphprof.compare(graphed.save(folder / "graphed.json"), eager.save(folder / "eager.json"))


def names(result):
    return {
        (kernel.name, kernel.op, kernel.module, kernel.gpu_ns // kernel.kernels // 1000) for kernel in result.kernels
    }


def test_a_real_compiled_training_step(samples):
    result = graphprof.compare(samples / "compile-graph.json.gz", samples / "compile-eager.json.gz")

    assert result.attributed_share > 0.99
    assert (result.ops[0].name, result.ops[0].share) == ("aten::mm", pytest.approx(0.31, abs=0.02))
    assert [module.name for module in result.modules[:2]] == ["forward (backward)", "forward"]
    assert result.step.saved_ns == pytest.approx(8e6, rel=0.2)


def test_real_whitespace_is_filled(samples):
    result = graphprof.compare(samples / "quadrants-graph.json.gz", samples / "quadrants-eager.json.gz")

    assert result.hidden[0].name.startswith("solve")
    assert result.hidden[0].gpu_ns == pytest.approx(1592 * 8900, rel=0.05)
    assert 0.7 < sum(kernel.share for kernel in result.hidden) <= 1
    assert [kernel.name for kernel in result.unmatched] == ["_qd_graph_do_while_cond"]


def test_a_real_capture_needs_no_eager_trace(samples):
    result = graphprof.compare(samples / "decode-capture.json.gz")

    assert (result.attributed_share, result.eager) == (1, None)
    assert {kernel.op for kernel in result.kernels if "nvjet" in kernel.name} == {"aten::mm"}
    assert {kernel.op for kernel in result.kernels if "silu_kernel" in kernel.name} == {"aten::silu"}


def test_real_names_that_were_stored_at_capture_need_no_second_trace(samples):
    path = samples / "named-train.json.gz"
    result, own = graphprof.compare(path), graphprof.analyze(path).traces[0].devices[0].ops[0]

    assert result.attributed_share > 0.99
    assert (result.ops[0].name, result.ops[0].gpu_ns) == (own.name, own.gpu_ns)


def test_every_kernel_gets_its_own_op_module_and_shapes(tmp_path):
    result = compared(tmp_path, graphed_program(model()), eager_program(model()))

    assert names(result) == set(model())
    assert all(json.loads(kernel.shapes) == [[kernel.gpu_ns // 5000]] for kernel in result.kernels)


def test_a_padded_batch_changes_the_grids(tmp_path):
    assert names(compared(tmp_path, graphed_program(model(), grid=8), eager_program(model()))) == set(model())


@settings(max_examples=40)
@given(st.randoms(), st.integers(1, 6), st.integers(1, 4))
@pytest.mark.slow
def test_extra_kernels_and_cut_steps_never_give_a_wrong_name(tmp_path_factory, chance, layers, steps):
    kernels = model(layers)
    mine, theirs = list(kernels), list(kernels)
    for _ in range(chance.randint(0, layers)):
        mine.insert(chance.randint(0, len(mine)), ("graph only", "", "", 5))
        theirs.insert(chance.randint(0, len(theirs)), ("eager only", "aten::fill_", "extra", 5))
    eager = eager_program(theirs[chance.randrange(len(theirs)) :] + theirs * steps + theirs[:3], 1)

    result = compared(tmp_path_factory.mktemp("extra"), graphed_program(mine), eager)

    assert names(result) == set(kernels)
    assert {kernel.name for kernel in result.unmatched} == {kernel[0] for kernel in mine} - {k[0] for k in kernels}


def test_where_the_order_does_not_decide_nothing_is_guessed(tmp_path):
    ends = [(name, f"aten::{name}", "m", 10) for name in "abcd"]
    gemms = [("gemm", "aten::mm", "m", 10), ("gemm", "aten::bmm", "m", 10)]

    result = compared(
        tmp_path, graphed_program(ends[:2] + gemms[:1] + ends[2:]), eager_program(ends[:2] + gemms + ends[2:])
    )

    assert [kernel.name for kernel in result.unmatched] == ["gemm"]
    assert [warning.code for warning in result.warnings] == ["unmatched"]


@pytest.mark.parametrize("skipped", [0, 2])
def test_graphs_of_the_same_kernels_serve_their_layers_in_turn(tmp_path, skipped):
    kernels = model(4)
    graphed = Program()
    for step in range(3):
        run_eagerly(graphed, kernels[:1] * (step > 0 or not skipped))
        for layer in range(skipped * (step == 0), 4):
            graphed.replay(*[(name, length) for name, _, _, length in kernels[1 + 4 * layer : 5 + 4 * layer]])
        run_eagerly(graphed, kernels[-1:])

    assert names(compared(tmp_path, graphed, eager_program(kernels))) == set(kernels)


@pytest.mark.parametrize("eager_streams", [(7, 7), (7, 8)])
def test_branches_interleave_in_any_order(tmp_path, eager_streams):
    left = [("scale", "aten::mul", "left", 11), ("sin", "aten::sin", "left", 12), ("shift", "aten::add", "left", 13)]
    right = [("cos", "aten::cos", "right", 14), ("scale", "aten::div", "right", 15), ("exp", "aten::exp", "right", 16)]
    graphed, eager = Program(), Program()
    for step in range(6):
        run_eagerly(eager, left, stream=eager_streams[0])
        run_eagerly(eager, right, stream=eager_streams[1])
        graphed.call("cudaGraphLaunch")
        for branch, stream in ((left, 20), (right, 21)):
            for name, _, _, length in branch:
                graphed.work(name, length, stream, wait=random.Random(step * length).randint(0, 30))
        graphed.sync()

    assert names(compared(tmp_path, graphed, eager)) == {*left, *right}


@pytest.mark.slow
def test_a_graph_longer_than_one_piece(tmp_path):
    kernels = model(2500)
    theirs = [
        each for kernel in kernels for each in [kernel] + [("fill", "aten::fill_", "x", 1)] * (kernel[3] % 7 == 0)
    ]

    assert names(compared(tmp_path, graphed_program(kernels, 1), eager_program(theirs, 2))) == set(kernels)


@pytest.mark.slow
def test_a_graph_of_25000_kernels_that_the_eager_run_has_most_of(tmp_path):
    chance = random.Random(0)
    kernels = [(f"k{kind}", f"aten::op{kind}", "m", 1) for kind in chance.choices(range(20), k=25_000)]
    eager = Program()
    for name, op, _, _ in kernels * 2:
        if (draw := chance.random()) >= 0.05:
            eager.kernel(name if draw >= 0.15 else f"other {name}", 1, op)

    result = compared(tmp_path, graphed_program(kernels, 1), eager)

    assert result.matched_share == pytest.approx(0.84, abs=0.02)
    assert all(kernel.op == f"aten::op{kernel.name[1:]}" for kernel in result.kernels)


@pytest.mark.parametrize("extra", ["neither", "graphed", "eager"])
def test_many_distinct_graphs_are_matched_without_aligning_each(tmp_path, monkeypatch, extra):
    monkeypatch.setattr("graphprof.analysis.compare.match.EagerRun", None)
    graphed, eager, expected = Program(), Program(), set()
    for size in range(1, 300):
        kernels = [(name, op, f"batch{size}", size) for name, op in LAYER[: 2 + size % 3]]
        graphed.replay(*[(name, size, {"grid": size}) for name, *_ in kernels], *[("seed", 1)] * (extra == "graphed"))
        run_eagerly(
            eager, kernels[:1] + [("fill", "aten::fill_", "x", 1)] * (extra == "eager") + kernels[1:], grid=size
        )
        expected.update(kernels)

    assert names(compared(tmp_path, graphed, eager)) == expected


def test_many_graphs_that_differ_from_the_eager_run_are_matched_in_one_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("graphprof.analysis.compare.match.EagerRun", None)
    graphed, eager, expected = Program(), Program(), set()
    for size in range(1, 300):
        kernels = [(name, op, f"batch{size}", size) for name, op in LAYER]
        graphed.replay(*[(name, size, {"grid": size}) for name, *_ in kernels])
        run_eagerly(eager, [*kernels[:2], ("norm", "aten::rms_norm", "x", 1), *kernels[2:]], grid=size)
        expected.update(kernels)

    assert names(compared(tmp_path, graphed, eager)) == expected


def capture(program, kernels, named):
    program.call("hipStreamBeginCapture" if named else "cudaStreamBeginCapture")
    for name, op, module, length in kernels:
        with program.inside(module), program.inside(op, "cpu_op", **{"Input Dims": [[length]]}):
            program.call("hipLaunchKernel" if named else "cudaLaunchKernel")
            program.events[-1]["args"].update({"kernel": name} if named else {})
    program.call("hipStreamEndCapture" if named else "cudaStreamEndCapture")
    return program


@pytest.mark.parametrize("named", [True, False])
def test_a_servers_trace_of_the_capture_names_the_replays(tmp_path, named):
    second = capture(capture(Program(), model(2), named), model(), named)

    result = compared(tmp_path, graphed_program(model()), second)

    assert (names(result), result.step) == (set(model()), None)


def test_captures_for_several_batch_sizes_give_what_they_agree_on(tmp_path):
    larger = [(*kernel[:3], 2 * kernel[3]) for kernel in model()]
    graphed = graphed_program([("seed", "", "", 1), *model()])

    result = compared(tmp_path, graphed, capture(capture(Program(), model(), True), larger, True))

    assert names(result) == set(model())
    assert {kernel.shapes for kernel in result.kernels} == {None}


def test_the_capture_of_another_model_is_refused(tmp_path):
    other = [(f"conv{n}", "aten::conv2d", "m", 1) for n in range(len(model()))]

    with pytest.raises(graphprof.InputError, match="captures no graph that"):
        compared(tmp_path, graphed_program(model()), capture(Program(), other, True))


def test_with_no_graph_on_either_side_nothing_is_said_to_be_saved(tmp_path):
    def marked(scale):
        program = Program()
        for step in range(4):
            with program.inside(f"ProfilerStep#{step}"):
                run_eagerly(program, [(*kernel[:3], scale * kernel[3]) for kernel in model()])
                program.sync()
        return program

    result = compared(tmp_path, marked(1), marked(2))

    assert result.step is None
    assert "graphprof diff" in result.headline
    assert "save" not in result.headline


def test_the_stack_and_the_module_come_from_frames(tmp_path):
    eager = Program()
    with eager.inside("train.py(3): step", "python_function"), eager.inside("nn.Module: Linear_0", "python_function"):
        eager.kernel("gemm", 10, "aten::addmm")
        eager.kernel("relu", 5, "aten::relu")
    graphed = Program()
    graphed.replay(("gemm", 10), ("relu", 5))

    kernel = compared(tmp_path, graphed, eager).kernels[0]

    assert (kernel.module, kernel.stack) == ("Linear_0", ("train.py(3): step", "nn.Module: Linear_0"))


def test_swapped_arguments_are_noticed(samples):
    result = graphprof.compare(samples / "compile-eager.json.gz", samples / "compile-graph.json.gz")

    assert result.warnings[0].code == "swapped"
    assert result.graphed.path.endswith("compile-graph.json.gz")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["compile-graph", "quadrants-eager"], "unrelated"),
        (["decode-capture", "compile-eager"], "unrelated"),
        (["compile-eager", "gemm-cooldown"], "unrelated"),
        (["quadrants-graph-sleeps", "quadrants-graph"], "graphs on too"),
        (["compile-graph"], "no capture"),
        (["compile-graph", "missing"], "missing.json.gz"),
    ],
)
def test_what_cannot_be_compared_exits_2(cli, samples, files, cause):
    done = cli("compare", *(samples / f"{name}.json.gz" for name in files))

    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_the_command_prints_json_or_one_screen(cli, samples):
    files = samples / "quadrants-graph.json.gz", samples / "quadrants-eager.json.gz"
    data, text = json.loads(cli("compare", *files, "--json").stdout), cli("compare", *files).stdout

    assert data == graphprof.compare(*files).to_dict()
    assert {"name", "gpu_ns", "share"} <= data["ops"][0].keys()
    assert "aten::addmm" in text
    assert len(text.splitlines()) <= 35
