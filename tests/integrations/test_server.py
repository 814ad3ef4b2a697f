"""`graphprof view`, and its hand-over to the real Perfetto UI."""

import gzip
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from browsing import PATIENCE_MS, Tab, Timeline, chromium, fetch, query, serve_perfetto
from drawn import job

import graphprof
from graphprof.api.export import export_trace
from graphprof.api.inputs.timelines import with_evidence
from graphprof.integrations.server import Viewer

pytestmark = pytest.mark.slow


@pytest.fixture
def server(samples, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "graphprof", "view", samples / "quadrants-graph.json.gz", "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, "TMPDIR": str(scratch)}
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 and not list(scratch.iterdir())


def test_it_serves_only_its_own_routes_and_only_by_a_loopback_name(server):
    assert urlsplit(server).hostname == "127.0.0.1"
    assert fetch(server)[0] == fetch(server, Host="localhost:8000")[0] == 200
    assert json.loads(gzip.decompress(fetch(server + "export/0")[1]))["traceEvents"]
    for route in ("export/1", "section/1", "export/-1", "export/0/..", "../pyproject.toml", "pyproject.toml"):
        assert fetch(server + route)[0] == 404
    for host in ("example.invalid", "127.0.0.1.example.invalid", ""):
        assert fetch(server, Host=host)[0] == fetch(server + "export/0", Host=host)[0] == 403


def test_the_command_starts_a_browser_that_draws_the_report(browser, samples, whitespace, tmp_path):
    flags = [
        *("--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", "--no-proxy-server"),
        *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--virtual-time-budget=30000", "--dump-dom"),
    ]
    # The browser prints the page as it has drawn it, to the output that it inherits.
    environment = {
        **os.environ,
        "BROWSER": shlex.join([chromium() or browser.browser_type.executable_path, *flags, "%s"]),
    }
    command = [sys.executable, "-m", "graphprof", "view", samples / "quadrants-graph.json.gz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        watchdog = threading.Timer(PATIENCE_MS / 1000, process.terminate)
        watchdog.start()
        drawn = next((line for line in process.stdout if 'class="timeline"' in line), "")
        watchdog.cancel()
        process.terminate()
    assert f"<h1>{whitespace.traces[0].headline}</h1>" in drawn and '<canvas class="lanes"' in drawn


def test_any_rank_is_drawn_on_demand(new_tab, tmp_path):
    with Viewer(with_evidence(graphprof.analyze(job(tmp_path, 20, late=10)))) as viewer:
        threading.Thread(target=viewer.serve_forever, daemon=True).start()
        tab = new_tab(viewer.url).page
        tab.goto(viewer.url)

        def shown():
            return [int(title.split()[1]) for title in tab.locator("details.trace:visible > summary").all_inner_texts()]

        def focused():
            return Timeline(tab, tab.locator("details.trace:focus-within"))

        assert 7 not in shown()
        tab.locator(".ranks rect").nth(7).click()
        assert focused().find("gemm").startswith("3 GPU events")
        assert {7, 10} < set(shown()) and shown() == sorted(shown())
        tab.wait_for_url(viewer.url + "#rank=7&find=gemm")
        tab.reload()
        tab.locator("details[data-rank='7'] .found", has_text="3 GPU events").wait_for()
        export = tab.locator("details[data-rank='7'] a[download]").get_attribute("href")
        assert json.loads(gzip.decompress(fetch(viewer.url + export)[1]))["distributedInfo"]["rank"] == 7

        tab.locator("button.flag", has_text="rank 10").click()
        assert "Idle: data loader" in focused().details("Time spent", 7e6)
        (tmp_path / "rank8.pt.trace.json").unlink()
        tab.locator(".ranks rect").nth(8).click()
        tab.locator("details[data-rank='8']", has_text="is not there to be read again").wait_for()
        viewer.shutdown()


def test_a_taken_port_and_a_bad_file_are_explained(server, cli, samples, tmp_path):
    taken = cli("view", samples / "quadrants-graph.json.gz", "--no-browser", "--port", urlsplit(server).port)
    assert taken.returncode == 2 and "choose another --port" in taken.stderr
    missing = cli("view", tmp_path / "missing.json", "--no-browser")
    assert missing.returncode == 2 and "missing.json" in missing.stderr and not missing.stdout


def test_the_button_hands_the_trace_to_perfetto_which_reads_both_formats_whole(
    server, new_tab, samples, whitespace, tmp_path
):
    """Perfetto drops three kernels of the original file, which overlap others on their stream."""
    tab = new_tab(server)
    serve_perfetto(tab)
    tab.page.goto(server)
    Timeline(tab.page)
    with tab.page.expect_popup() as opened:
        tab.page.get_by_role("button", name="Open in Perfetto").click()
    perfetto = opened.value
    work = whitespace._evidence[0].trace.work
    hidden = [(region.start_ns, region.end_ns) for region in whitespace.traces[0].devices[0].regions]

    def check(title):
        loaded = "(title) => window.app?.trace?.traceInfo.traceTitle.includes(title) && !app.isLoadingTrace"
        perfetto.wait_for_function(loaded, arg=title)
        times = "select ts || ' ' || (ts + dur) from slice where {} order by ts, dur"
        for where, expected in [
            ("category in ('kernel', 'gpu_memcpy', 'gpu_memset')", sorted(zip(work.start, work.end, strict=True))),
            ("name like 'hidden work%(inferred)'", hidden),
        ]:
            assert query(perfetto, times.format(where)) == [(f"{start} {end}",) for start, end in expected]
        assert query(perfetto, "select name from stats where severity != 'info' and value > 0") == []

    check("quadrants-graph")
    export_trace(samples / "quadrants-graph.json.gz", tmp_path / "native.pftrace")
    perfetto.set_input_files("input.trace_file", tmp_path / "native.pftrace")
    check("native.pftrace")


def test_a_tab_is_kept_from_every_port_but_its_servers_even_beside_perfetto(browser, server):
    """The browser tests' claim of no outside request rests on this."""
    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"http://127.0.0.1:{other.getsockname()[1]}/"
        tab = Tab(browser, server)
        serve_perfetto(tab)
        tab.page.evaluate("(url) => fetch(url, {signal: AbortSignal.timeout(10_000)}).catch(() => null)", url)
        tab.context.close()
        assert tab.outside == [url] and not select.select([other], [], [], 0)[0]
