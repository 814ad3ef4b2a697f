"""graphprof.watch() around real torch. A busy machine adds slow steps of its own, so the tests look for theirs."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch

import graphprof
from graphprof.capture.profiler import presence
from graphprof.capture.watch import watcher
from graphprof.cli.main import main

LINE_OF_FLUSH = sys._getframe().f_lineno + 4


def flush_metrics(seconds=0.25):
    time.sleep(seconds)


def job(folder, steps, at=None, **options):
    x = torch.ones(8)
    with graphprof.watch(folder, **options) as watch:
        for number in range(steps):
            x.sin()
            if at and number in at:
                at[number]()
            watch.step()
    return watch


def slow(watch, step):
    return next(each for each in watch.report.watch.slow_steps if each.step == step)


def test_the_first_slow_step_is_explained_in_every_view(tmp_path, capsys):
    told = []
    watch = job(tmp_path, 60, {40: flush_metrics}, on_slow=told.append)
    where = f"test_watch.py:{LINE_OF_FLUSH} (flush_metrics)"
    assert (slow(watch, 40).cause, slow(watch, 40).where) == ("python", where)
    assert (40, where) in [(each.step, each.where) for each in told]
    report = watch.report
    assert (report.watch.steps, report.traces) == (60, ()) and report == graphprof.analyze(tmp_path)
    assert 40 in list(report.to_pandas("watch").step) and "flush_metrics" in report._repr_mimebundle_()["text/html"]
    page = tmp_path / "page.html"
    for flags in [], ["-v"], ["--markdown"], ["--html", str(page)], ["--json"]:
        assert main(["analyze", str(tmp_path), *flags]) == 0
        printed = capsys.readouterr().out
        assert "flush_metrics" in printed.replace("\\", "")
    (saved := tmp_path / "saved.json").write_text(printed)
    assert graphprof.analyze(saved).watch == report.watch and "<polyline" in page.read_text()
    assert [main(["analyze", str(tmp_path), "--fail-on", f"step={ns}"]) for ns in ("1s", "1ns")] == [0, 1]


def test_native_code_that_holds_the_lock_is_placed(tmp_path):
    def add_up():
        sum(range(20_000_000))

    assert slow(job(tmp_path, 60, {40: add_up}), 40).where.endswith("(add_up)")


def test_a_collection_is_named(tmp_path):
    litter = [[each] for each in range(500_000)]
    assert slow(job(tmp_path, 60, {40: gc.collect}), 40).cause == "gc" and litter


@pytest.mark.slow
def test_a_recompile_is_named(tmp_path):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.cos() + 1, backend="aot_eager", dynamic=False)
    watch = job(tmp_path, 60, {0: lambda: compiled(torch.ones(2)), 40: lambda: compiled(torch.ones(3))})
    assert slow(watch, 40).cause == "compile" and 0 not in [each.step for each in watch.report.watch.slow_steps]


@pytest.mark.slow
def test_a_step_that_recurs_is_traced_and_the_trace_is_no_slow_step(tmp_path):
    watch = job(tmp_path, 400, dict.fromkeys([100, 200, 300], flush_metrics), max_traces=1)
    report = watch.report
    (traced,), (trace,) = report.watch.traces, report.traces
    assert (traced.step, traced.steps, slow(watch, 100).trace) == (297, 7, trace.path)
    assert trace.cpu.slow_steps[0].step == 3 and "flush_metrics" in trace.cpu.slow_steps[0].where
    (awaited,) = [each for each in report.watch.slow_steps if 296 <= each.step <= 305]
    assert (awaited.step, awaited.trace) == (300, trace.path)
    assert "bf16 does not apply" in str(graphprof.analyze(trace.path, what_if="bf16"))
    assert "against the usual" in str(report) and graphprof.analyze(report.watch.processes[0].path) == report


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        time.sleep(0.02 * (index >= 100))
        return index


@pytest.mark.slow
@pytest.mark.parametrize("max_traces", [0, 1])
def test_a_loader_that_falls_behind_is_a_lasting_slowdown(tmp_path, max_traces):
    with graphprof.watch(tmp_path, max_traces=max_traces, slower=4) as watch:
        for _ in torch.utils.data.DataLoader(Rows()):
            time.sleep(0.001)
            watch.step()
    (lasting,) = [each for each in watch.report.watch.slow_steps if each.lasting]
    assert lasting.cause == "dataloader" and 84 <= lasting.step <= 101 and len(watch.report.traces) == max_traces


@pytest.mark.slow
def test_a_trace_that_missed_its_slowdown_says_so(tmp_path):
    with graphprof.watch(tmp_path, max_traces=1) as watch:
        for number in range(130):
            time.sleep(0.001 + 0.03 * (number >= 60 and not presence.recording()))
            watch.step()
    assert "had let up" in " ".join(str(watch.report).split())


def test_the_programs_own_profiler_makes_no_slow_step(tmp_path):
    profile = torch.profiler.profile()
    watch = job(tmp_path, 60, {30: profile.start, 31: flush_metrics, 33: profile.stop})
    assert not {30, 31} & {each.step for each in watch.report.watch.slow_steps}


def test_a_job_that_ends_early_is_judged(tmp_path):
    assert slow(job(tmp_path, 12, {8: flush_metrics}), 8).cause == "python"


def test_a_watch_that_on_slow_stops_begins_no_trace(tmp_path):
    with graphprof.watch(tmp_path, on_slow=lambda found: found.lasting and watch.stop()) as watch:
        for number in range(120):
            time.sleep(0.012 * (number >= 60))
            watch.step()
        assert "stopped" in repr(watch)
    assert not presence.running()


def test_everything_is_put_back(tmp_path):
    def state():
        threads = {each for each in threading.enumerate() if each.name.startswith("graphprof")}
        return list(gc.callbacks), threads, torch.utils.data.dataloader._BaseDataLoaderIter.__next__

    before = state()
    with pytest.raises(KeyError):
        job(tmp_path, 30, {20: lambda: {}[0]})
    assert state() == before and graphprof.analyze(tmp_path).watch.processes[0].ended


def test_a_failure_is_a_warning(tmp_path, monkeypatch):
    with pytest.warns(graphprof.GraphprofWarning, match="could not call on_slow: division"):
        assert job(tmp_path, 60, {40: flush_metrics}, on_slow=lambda _: 1 / 0).report.watch.steps == 60
    (blocked := tmp_path / "file").write_text("mine")
    with pytest.warns(graphprof.GraphprofWarning, match="could not write"):
        job(blocked, 5)
    monkeypatch.setattr(watcher.Series, "add", lambda *_: 1 / 0)
    with pytest.warns(graphprof.GraphprofWarning, match="stopped watching"):
        job(tmp_path, 5)
    assert blocked.read_text() == "mine"


@pytest.mark.parametrize("options", [{"slower": 1}, {"slower": "2"}, {"max_traces": -1}, {"on_slow": 3}])
def test_a_bad_argument_raises_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        graphprof.watch(**options)


def test_a_folder_gives_its_latest_job_and_can_be_read_while_it_runs(tmp_path):
    earlier = job(tmp_path, 30)
    with graphprof.watch(tmp_path) as watch:
        watch.step()
        assert watch.report.watch.steps == 1 and "still running" in str(watch.report)
        assert len(watch.report.left_out) == 1 and earlier.report.watch.steps == 30


def test_what_a_watch_cannot_answer_is_said(tmp_path):
    assert "Call the watch's step()" in str(job(tmp_path, 0).report)
    assert "has no effect" in graphprof.analyze(tmp_path, steps="2:").errors[0].message


def test_ranks_share_a_folder_and_the_one_that_stalled_is_named(tmp_path):
    def log(rank, cause, where):
        slow = {"step": 7, "ns": 90, "usual_ns": 10, "cause": cause, "where": where}
        fields = {"version": "", "start_ns": rank, "end_ns": 99, "ended": True, "steps": 50, "step_ns": 10}
        text = json.dumps({"graphprof_watch": 1, **fields, "rank": rank, "slow_steps": [slow]})
        (tmp_path / f"node_rank{rank}_1.1.watch.json").write_text(text)

    for rank in range(4):
        log(rank, "python", "a.py:1 (save)" if rank == 2 else "a.py:9 (reduce)")
    (found,) = graphprof.analyze(tmp_path).watch.slow_steps
    assert (found.rank, found.where) == (2, "a.py:1 (save)")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:90], "not a whole log"),
        (lambda text: "", "not a whole log"),
        (lambda text: text.replace('"graphprof_watch":1', '"graphprof_watch":2'), "upgrade graphprof"),
        (lambda text: text.replace('"steps":30', '"steps":-1'), "not a whole log"),
    ],
)
def test_a_damaged_log_is_named(tmp_path, damage, cause):
    job(tmp_path, 30)
    (path,) = tmp_path.iterdir()
    path.write_text(damage(path.read_text()))
    with pytest.raises(graphprof.InputError, match=cause) as raised:
        graphprof.analyze(tmp_path)
    assert path.name in str(raised.value)


HANGS = """
import time, graphprof
def wait_for_peer(): time.sleep(600)
with graphprof.watch("traces") as watch:
    for number in range(99):
        if number == 50: wait_for_peer()
        watch.step()
"""


@pytest.mark.slow
def test_a_step_that_hangs_leaves_its_stack_though_the_job_is_killed(tmp_path):
    (tmp_path / "job.py").write_text(HANGS)
    with subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path) as child:
        for _ in range(600):
            if any("wait_for_peer" in path.read_text() for path in tmp_path.glob("traces/*.json")):
                break
            time.sleep(0.1)
        os.kill(child.pid, signal.SIGKILL)
    report = graphprof.analyze(tmp_path / "traces")
    overdue = report.watch.processes[0].overdue
    assert (overdue.step, overdue.where) == (50, "job.py:3 (wait_for_peer)") and "job.py:6" in overdue.stack[-2]
    assert "Step 50 had run for" in str(report)


UNEDITED = """
import sys, time, torch
def save(): time.sleep(0.3)
weight = torch.ones(2, requires_grad=True)
optimizers = [torch.optim.SGD([weight], 0.1) for _ in range(40)]  # as with one for each weight
scaler = torch.amp.GradScaler("cpu")
for number, _ in enumerate(torch.utils.data.DataLoader(range(120))):
    if number == 80: save()
    if sys.argv[1] == "optimizer" and number % 2:
        for optimizer in optimizers: optimizer.step()
    if sys.argv[1] == "stages":
        optimizers[number >= 10].step()
    if sys.argv[1] == "scaler":
        optimizers[0].zero_grad()
        scaler.scale(weight.sum() * (float("inf") if number % 7 == 3 else 1)).backward()
        scaler.step(optimizers[0])
        scaler.update()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sign", "steps", "step"), [("batch", 119, 80), ("optimizer", 60, 40), ("stages", 120, 80), ("scaler", 120, 80)]
)
def test_run_finds_the_steps_of_a_program_that_is_not_edited(cli, tmp_path, sign, steps, step):
    (tmp_path / "job.py").write_text(UNEDITED)
    done = cli("run", "--watch", "traces", "--", sys.executable, "job.py", sign, cwd=tmp_path)
    assert done.returncode == 0 and "Warning" not in done.stderr and "no log" not in done.stderr, done.stderr
    found = graphprof.analyze(tmp_path / "traces").watch
    assert found.steps == steps and len(list(tmp_path.glob("traces/*.watch.json"))) == 1
    assert (step, "job.py:3 (save)") in [(each.step, each.where) for each in found.slow_steps]


def test_run_says_once_why_a_program_with_no_sign_of_a_step_left_no_log(cli, tmp_path):
    with_a_helper = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'])"
    done = cli("run", "--watch", "traces", "--", sys.executable, "-c", with_a_helper, cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("left no log of its own: it stepped no optimizer") == 1
    assert not list(tmp_path.glob("traces/*"))


@pytest.mark.gpu
def test_the_gpus_own_time_is_seen_with_no_sync_and_a_capture_is_unharmed(tmp_path):
    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with graphprof.watch(tmp_path) as watch:
        for number in range(100):
            torch.cuda._sleep(200_000_000 if number == 50 else 2_000_000)
            watch.step()
        assert not torch.cuda.current_stream().query()  # so no step() has waited
        with torch.cuda.graph(graph):
            x += 1
            watch.step()
        graph.replay()
        assert x[0].item() == 2
        time.sleep(0.3)
        watch.step()
    (found,) = [each for each in watch.report.watch.slow_steps if each.cause == "gpu" and abs(each.step - 50) < 16]
    assert found.ns > 50_000_000 and any(point.mhz for point in watch.report.watch.series)


@pytest.mark.gpu
def test_the_time_after_the_last_step_is_no_part_of_it(tmp_path):
    with graphprof.watch(tmp_path) as watch:
        for _ in range(103):
            torch.cuda._sleep(2_000_000)
            torch.cuda.synchronize()
            watch.step()
        time.sleep(0.3)
    assert not [each for each in watch.report.watch.slow_steps if each.step > 85]


@pytest.mark.gpu
def test_an_allocators_retry_is_named(tmp_path):
    def refill():
        blocks = [torch.empty(30 << 20, dtype=torch.uint8, device="cuda") for _ in range(60)]
        del blocks
        torch.empty(1500 << 20, dtype=torch.uint8, device="cuda")
        time.sleep(0.02)

    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (2200 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        torch.ones(1, device="cuda")
        assert slow(job(tmp_path, 60, {40: refill}), 40).cause == "allocator"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


REPLAYS = """
import torch
weight = torch.ones(2, device="cuda", requires_grad=True)
weight.grad = torch.ones_like(weight)
optimizer, graph = torch.optim.SGD([weight], 0.1), torch.cuda.CUDAGraph()
optimizer.step()
with torch.cuda.graph(graph): optimizer.step()
for _ in range(70): graph.replay()
"""


@pytest.mark.gpu
def test_run_counts_the_replays_of_a_graph_that_holds_the_optimizer(cli, tmp_path):
    assert cli("run", "--watch", "traces", "--", sys.executable, "-c", REPLAYS, cwd=tmp_path).returncode == 0
    assert graphprof.analyze(tmp_path / "traces").watch.steps == 70
