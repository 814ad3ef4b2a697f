"""A real TensorBoard with both plugins."""

import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
from browsing import Timeline, fetch, free_port, serving
from drawn import HOSTILE, job
from trace_files import steps, text

from graphprof.common.zstd import zstd
from graphprof.integrations.tensorboard import logdir

pytestmark = pytest.mark.slow

pytest.importorskip("tensorboard")


def write_log(path, trace_name):
    log = json.loads((Path(__file__).parents[1] / "api/stored/watch-1/job.watch.json").read_text())
    path.write_text(json.dumps(log | {"traces": [{"name": trace_name, "step": 634, "steps": 7}]}))


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    return tmp_path_factory.mktemp("tensorboard")


@pytest.fixture(scope="module")
def address(top, samples, hostile, whitespace):
    for run in ("a solver", "job/ranks", "leaks", "spoilt"):
        (top / "logs" / run).mkdir(parents=True)
    shutil.copy(hostile, top / "logs" / "a solver")
    job(top / "logs/job/ranks", 10, late=2)
    (top / "logs/job/ranks/rank9.pt.trace.json").rename(top / "logs/job/ranks" / os.fsdecode(b"z\xe9.pt.trace.json"))
    (top / "logs/spoilt/cut.pt.trace.json").write_text("{")
    # None of these is a trace.
    for name, content in {
        "config.json": '{"lr": 0.1, "ph": 7}',
        "manifest.json": '{"schemaVersion": 2, "layers": []}',
        "losses.json": "[0.5, 0.4]",
        "empty.json": "",
    }.items():
        (top / "logs/a solver" / name).write_text(content)
    with contextlib.closing(sqlite3.connect(top / "logs/a solver/study.sqlite")) as database:
        database.execute("create table trials (id)")
    # Four ways out of the logdir.
    (top / "outside").mkdir()
    shutil.copy(samples / "loader-starved.json.gz", top / "outside/private.pt.trace.json.gz")
    (top / "logs/leaks/link.pt.trace.json.gz").symlink_to(top / "outside/private.pt.trace.json.gz")
    (top / "logs/leaks/folder").symlink_to(top / "outside")
    (top / "logs/leaks/report.trace.json").write_text(json.dumps(whitespace.to_dict()))
    write_log(top / "logs/leaks/job.watch.json", "link.pt.trace.json.gz")

    url = f"http://127.0.0.1:{(port := free_port())}/"
    flags = [f"--logdir={top / 'logs'}", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"]
    with serving([sys.executable, "-m", "tensorboard.main", *flags], url, top / "log"):
        yield url


def ask(address, route, **arguments):
    return fetch(f"{address}data/plugin/graphprof/{route}?{urlencode(arguments)}")


def test_the_tab_sits_beside_torchs_and_draws_the_chosen_worker(address, new_tab, hostile):
    pytest.importorskip("torch_tb_profiler")
    plugins = json.loads(fetch(address + "data/plugins_listing")[1])
    assert plugins["graphprof"]["enabled"] and plugins["pytorch_profiler"]["enabled"]

    tab = new_tab(address, viewport={"width": 1400, "height": 1100})
    tab.page.goto(address + "#graphprof")
    plugin = tab.page.frame_locator("iframe[src*='name=graphprof']")
    report = plugin.frame_locator("iframe")
    timeline = Timeline(tab.page, report)
    assert plugin.locator("#run option").all_inner_texts() == ["a solver", "job/ranks", "spoilt"]
    assert plugin.locator("#worker option").all_inner_texts() == ["<b>worker&1 · 17"]
    assert "hidden work" in timeline.details("Stream 7", 6e6)
    whole = timeline.length()
    timeline.wheel(-300)
    assert timeline.length() < whole / 2
    assert HOSTILE in report.locator(".tables").first.inner_text() and report.locator("img").count() == 0

    plugin.locator("#run").select_option("job/ranks")
    plugin.locator("#worker").select_option(label="All 10 together")
    report.locator("h1", has_text="The straggler is rank 2").wait_for()
    report.get_by_role("button", name="rank 9", exact=True).click()  # fetched only now, from a name in Latin-1
    assert "Communication" in Timeline(tab.page, report.locator("details[data-rank='9']")).details("Time spent", 7e6)
    tab.page.locator("app-header-dark-mode-toggle button").click()
    tab.page.get_by_role("menuitem", name="Dark").click()
    report.locator("html[data-theme=dark]").wait_for()


def test_the_address_holds_the_choice_and_errors_follow_the_theme(address, new_tab):
    tab = new_tab(address, viewport={"width": 1400, "height": 1100}, color_scheme="dark")
    page = tab.page
    page.goto(address + "#graphprof")
    plugin = page.frame_locator("iframe[src*='name=graphprof']")
    report = plugin.frame_locator("iframe")

    def expect(run, subject):
        report.locator("header", has_text=subject).wait_for()
        assert plugin.locator("#run").input_value() == run

    expect("a solver", "worker&1")
    plugin.locator("#run").select_option("job/ranks")
    expect("job/ranks", "rank0")
    page.go_back()
    expect("a solver", "worker&1")
    page.go_forward()
    expect("job/ranks", "rank0")
    plugin.locator("#worker").select_option(label="rank3")
    expect("job/ranks", "rank3")
    Timeline(page, report).find("gemm")
    page.wait_for_url(lambda url: "gemm" in url)
    page.reload()
    expect("job/ranks", "rank3")
    report.locator(".found", has_text="3 GPU events").wait_for()

    plugin.locator("#run").select_option("spoilt")
    message = plugin.locator("p", has_text="cut.pt.trace.json: ")
    assert message.evaluate("(text) => getComputedStyle(text).color") == "rgb(255, 255, 255)"
    page.route("**/plugin/graphprof/**", lambda route: route.abort())  # as a stopped server does
    plugin.locator("#run").select_option("a solver")
    plugin.locator("p", has_text="TensorBoard did not answer").wait_for()
    assert plugin.locator("iframe").count() == 0
    tab.errors = [error for error in tab.errors if not error[0].startswith("Failed to load resource")]


def test_a_pasted_link_is_followed_or_refused_and_refresh_says_what_it_found(address, top, new_tab):
    page = new_tab(address, viewport={"width": 1400, "height": 700}).page
    plugin = page.frame_locator("iframe[src*='name=graphprof']")
    report = plugin.frame_locator("iframe")

    def paste(**choice):
        page.goto(address + "#graphprof&" + urlencode({f"p.graphprof.{key}": each for key, each in choice.items()}))

    paste(run="gone", worker="rank3.pt.trace.json")
    plugin.locator("p", has_text="The logdir holds no run gone.").wait_for()
    paste(run="job/ranks", worker="rank3.pt.trace.json")
    report.locator("header", has_text="rank3").wait_for()
    for view, shown in (("find=gemm", "3 GPU events"), ("range=1000000,3000000", "2 ms from")):
        paste(run="job/ranks", worker="rank3.pt.trace.json", view=view)
        report.locator(".timeline", has_text=shown).wait_for()
    assert Timeline(page, report).is_clear("Stream 7")

    paste(run="job/ranks", worker="late.pt.trace.json")
    plugin.locator("p", has_text="The run job/ranks holds no trace late.pt.trace.json.").wait_for()
    assert plugin.locator("iframe").count() == 0 and "late.pt.trace.json" in page.url
    plugin.get_by_role("button", name="Refresh").click()
    plugin.locator("nav", has_text="12 traces, none new.").wait_for()
    late = shutil.copy(top / "logs/job/ranks/rank3.pt.trace.json", top / "logs/job/ranks/late.pt.trace.json")
    try:
        plugin.get_by_role("button", name="Refresh").click()
        plugin.locator("nav", has_text="13 traces, 1 new.").wait_for()
        report.locator("header", has_text="late.pt.trace.json").wait_for()
    finally:
        os.unlink(late)


def test_a_watched_job_has_its_chart_and_leads_to_its_trace(address, top, samples, new_tab):
    (folder := top / "logs/watched").mkdir()
    try:
        shutil.copy(samples / "loader-starved.json.gz", folder / "vm_1.1798214639000.pt.trace.json.gz")
        write_log(folder / "vm_1.1798214638000.watch.json", "vm_1.1798214639000.pt.trace.json.gz")
        page = new_tab(address, viewport={"width": 1400, "height": 1100}).page
        page.goto(address + "#graphprof&p.graphprof.run=watched")
        plugin = page.frame_locator("iframe[src*='name=graphprof']")
        report = plugin.frame_locator("iframe")

        report.locator("h1", has_text="Watched 1,500 steps").wait_for()
        assert plugin.locator("#worker option:checked").inner_text().startswith("Watched: vm_1 · 2026-12-2")
        strokes = report.locator("polyline").evaluate_all("(all) => all.map((each) => getComputedStyle(each).stroke)")
        assert len(set(strokes) - {"none"}) == 2
        assert "to step 1,309" in report.locator("table").last.inner_text()
        report.locator("summary", has_text="steps 634 to 640").click()
        assert "data loader" in Timeline(page, report).details("Time spent", 7e6)
    finally:
        shutil.rmtree(folder)


def test_traces_are_listed_newest_first_with_readable_times(tmp_path, monkeypatch):
    names = ["vm_1.1798214638858938403.pt.trace.json", "vm_2.1798218238000.pt.trace.json", "other.pt.trace.json"]
    for name in names:
        (tmp_path / name).write_text('{"traceEvents": []}')
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        titles = [logdir.worker_title(each.worker) for each in logdir.traces({tmp_path: ""})]
    time.tzset()
    assert titles == ["vm_2 · 2026-12-25 17:03:58 UTC", "vm_1 · 2026-12-25 16:03:58 UTC", "other"]


def test_nothing_outside_the_logdir_is_served(address):
    assert [run["run"] for run in json.loads(ask(address, "runs")[1])] == ["a solver", "job/ranks", "spoilt"]
    for run, worker in [
        ("leaks", "link.pt.trace.json.gz"),
        ("leaks", "report.trace.json"),
        ("leaks", "job.watch.json"),
        ("leaks/folder", "private.pt.trace.json.gz"),
        ("../outside", "private.pt.trace.json.gz"),
        ("spoilt", "../../outside/private.pt.trace.json.gz"),
        ("leaks", ""),
    ]:
        assert (
            ask(address, "report", run=run, worker=worker)[0]
            == ask(address, "export", run=run, worker=worker)[0]
            == 404
        )


def test_a_bad_trace_is_explained_and_a_good_one_exported(address):
    status, message = ask(address, "report", run="spoilt", worker="cut.pt.trace.json")
    assert status == 422 and b"cut.pt.trace.json: " in message
    status, export = ask(address, "export", run="job/ranks", worker="rank3.pt.trace.json")
    assert json.loads(gzip.decompress(export))["distributedInfo"]["rank"] == 3


def test_tensorboard_starts_even_if_the_analyser_cannot_be_imported(tmp_path):
    program = """
import sys
sys.modules["msgspec"] = None
from tensorboard import default, program
server = program.TensorBoard(plugins=default.get_plugins())
server.configure(logdir=sys.argv[1], host="127.0.0.1", port=0, load_fast="false")
print(server.launch())
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, timeout=300)
    assert result.stdout.startswith("http://127.0.0.1") and "Failed to load plugin Loader.load" in result.stderr


def test_a_logdir_spec_names_its_runs_and_ranks_are_in_order(tmp_path):
    job(tmp_path, 11, late=0)
    found = list(logdir.traces(logdir.roots("", f"first:{tmp_path},gs://bucket/run")))
    assert [(each.run, each.worker) for each in found] == [("first", f"rank{n}.pt.trace.json") for n in range(11)]


def test_a_trace_in_zstd_is_listed_under_its_workers_name(tmp_path):
    (tmp_path / "node.7.pt.trace.json.zst").write_bytes(zstd.compress(text(steps(1))))
    [found] = logdir.traces(logdir.roots(str(tmp_path), ""))
    assert logdir.worker_title(found.worker) == "node · 7"
