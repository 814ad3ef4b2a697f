"""Results in real notebooks: executed, saved, opened in JupyterLab and converted."""

import json
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browsing import Timeline, free_port, serving
from drawn import HOSTILE, timing

import graphprof
from graphprof.views.timeline.build import NOTEBOOK

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).resolve().parents[2] / "notebooks").glob("*.ipynb"))


# Imported where they are used: nbformat takes seconds to load, which every run would pay while it collects the tests.
def nbformat():
    return pytest.importorskip("nbformat")


def executed(notebook, folder, **options):
    nbclient = pytest.importorskip("nbclient")
    return nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}, **options).execute()


def of_cells(*sources):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    return nbformat().v4.new_notebook(cells=list(map(nbformat().v4.new_code_cell, sources)), metadata=kernel)


def frames(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [output for output in outputs if "<iframe" in output.get("data", {}).get("text/html", "")]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_shipped_notebook_runs_and_is_saved_with_its_pictures(path):
    saved = nbformat().read(path, 4)
    assert len(frames(executed(nbformat().read(path, 4), path.parent))) == len(frames(saved)) > 0
    assert path.stat().st_size < 1_000_000 and str(path.parents[1]) + "/" not in path.read_text()


@pytest.fixture(scope="module")
def two_results(hostile, samples):
    paths = [hostile, samples / "gemm-throttle-recover.json.gz"]
    return executed(of_cells(*(f"import graphprof\ngraphprof.analyze({str(path)!r})" for path in paths)), samples)


@pytest.fixture(scope="module")
def lab(two_results, tmp_path_factory):
    pytest.importorskip("jupyterlab")
    top = tmp_path_factory.mktemp("lab")
    nbformat().write(two_results, top / "untrusted.ipynb")
    trusted = nbformat().from_dict({**two_results, "metadata": {**two_results.metadata, "title": "trusted"}})
    nbformat().write(trusted, top / "trusted.ipynb")
    (top / "data").mkdir()
    nbformat().sign.NotebookNotary(data_dir=str(top / "data")).sign(nbformat().read(top / "trusted.ipynb", 4))
    for name in ("left", "right", "asking", "tall"):  # a signature is of the content, so the copies are trusted too
        shutil.copy(top / "trusted.ipynb", top / f"{name}.ipynb")
    url = f"http://127.0.0.1:{(port := free_port())}/lab"
    flags = [
        *(f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root", f"--ServerApp.root_dir={top}"),
        *("--IdentityProvider.token=test", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    homes = {f"JUPYTER_{name}_DIR": str(top / name.lower()) for name in ("DATA", "CONFIG", "RUNTIME")}
    with serving(
        [sys.executable, "-m", "jupyterlab", *flags], f"{url}?token=test", top / "log", env={**os.environ, **homes}
    ):
        yield lambda name: f"{url}/workspaces/{name}/tree/{name}.ipynb?token=test"


def last_report(page, notebook):
    """Each report grows as it takes its picture's place, which moves those below. A click before that would miss."""
    reports = [Timeline(page, notebook.frame_locator("iframe[title=graphprof]").nth(index)) for index in (0, 1)]
    for picture in notebook.locator("img[alt=Timeline]").all():
        picture.wait_for(state="hidden")
    for report in reports:
        report.view()
    return reports[-1]


def check_both_are_live(page):
    first, second = (Timeline(page, page.frame_locator("iframe[title=graphprof]").nth(index)) for index in (0, 1))
    page.locator("img[alt=Timeline]").first.wait_for(state="hidden")
    assert "hidden work" in first.details("Stream 7", 6e6)
    lengths = first.length(), second.length()
    first.select("Time spent", 6e6)  # until then, the wheel scrolls the notebook
    first.wheel(-300)
    assert first.length() < lengths[0] / 2 and second.length() == lengths[1]
    first.frame.locator("summary", has_text="kernels and gaps").click()
    assert HOSTILE in first.frame.locator(".tables").first.inner_text()
    assert page.locator("img[src=x]").count() == first.frame.locator("img").count() == 0


def test_jupyterlab_draws_a_trusted_notebook(lab, new_tab):
    page = new_tab(lab("trusted"), viewport={"width": 1400, "height": 2000}).page
    page.goto(lab("trusted"))
    check_both_are_live(page)
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    first = Timeline(page, page.frame_locator("iframe[title=graphprof]").first)
    first.frame.locator("html[data-theme=dark]").wait_for()
    for scheme in ("dark", "light"):  # the system's theme counts for less than JupyterLab's
        page.emulate_media(color_scheme=scheme)
        first.view()
    assert first.frame.locator("html").get_attribute("data-theme") == "dark"


def test_a_report_leaves_the_wheel_and_saving_to_jupyterlab(lab, new_tab):
    page = new_tab(lab("trusted"), viewport={"width": 1400, "height": 800}).page
    page.goto(lab("trusted"))
    timeline = Timeline(page, page.frame_locator("iframe[title=graphprof]").first)
    whole, scrolled = timeline.view(), "document.querySelector('.jp-WindowedPanel-outer').scrollTop"
    page.evaluate(f"{scrolled} += 40")
    page.mouse.move(*timeline.point("Stream 7", 6e6))
    before = page.evaluate(scrolled)
    page.mouse.wheel(0, -30)
    page.wait_for_function(f"{scrolled} < {before}")
    assert timeline.view() == whole

    timeline.select("Stream 7", 6e6)
    with page.expect_response(lambda reply: reply.request.method == "PUT" and "contents/trusted.ipynb" in reply.url):
        page.keyboard.press("Control+s")

    # A listener left by a cleared report would throw at the next change of theme, which fails the test.
    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    page.locator("iframe[title=graphprof]").first.wait_for(state="detached")
    page.evaluate("document.body.dataset.jpThemeLight = document.body.dataset.jpThemeLight")
    page.wait_for_timeout(500)


def saved_by(page, act):
    """The name of the notebook that JupyterLab writes after `act`."""
    with page.expect_response(lambda reply: reply.request.method == "PUT" and ".ipynb" in reply.url) as saving:
        act()
    return Path(urlsplit(saving.value.url).path).stem


def check_the_keys_still_pan(page, timeline):
    """In JupyterLab's hands, D twice deletes a cell."""
    page.wait_for_timeout(1000)  # for whatever the save has yet to do to the focus
    start = timeline.view()[0]
    for key in "wdd":
        page.keyboard.press(key)
    assert timeline.view()[0] > start + timeline.length() / 2
    assert page.evaluate("jupyterapp.shell.currentWidget.model.cells.length") == 2


def test_saving_from_a_report_saves_its_own_notebook_and_keeps_the_focus(lab, new_tab):
    page = new_tab(lab("left"), viewport={"width": 1900, "height": 1200}).page
    page.goto(lab("left"))
    # JupyterLab takes the focus only from a cell that is not its active one.
    timeline = last_report(page, page.locator(".jp-NotebookPanel").first)
    opening = "jupyterapp.commands.execute('docmanager:open', {path: 'right.ipynb', options: {mode: 'split-right'}})"
    page.evaluate(f"{opening}.then(() => null)")
    other = page.locator(".jp-NotebookPanel").last
    Timeline(page, other.frame_locator("iframe[title=graphprof]").first)

    for save in (
        lambda: page.keyboard.press("Control+s"),
        lambda: page.evaluate("jupyterapp.commands.execute('docmanager:save')"),  # as the File menu does
    ):
        other.locator(".jp-InputPrompt").first.click()
        timeline.select("Stream 7", sum(timeline.view()) / 2)
        page.wait_for_function("jupyterapp.shell.currentWidget.context.path === 'left.ipynb'")
        assert saved_by(page, save) == "left"
        check_the_keys_still_pan(page, timeline)


def test_the_focus_returns_to_a_report_after_a_dialog_of_saving(lab, new_tab):
    page = new_tab(lab("asking"), viewport={"width": 1400, "height": 1200}).page
    page.goto(lab("asking"))
    timeline = last_report(page, page)
    assert timeline.select("Stream 7", 1e8)
    page.keyboard.press("Control+Shift+s")
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    check_the_keys_still_pan(page, timeline)


def test_the_details_stay_in_the_window_while_the_notebook_scrolls(lab, new_tab):
    page = new_tab(lab("tall"), viewport={"width": 1400, "height": 700}).page
    page.goto(lab("tall"))
    timeline = last_report(page, page)
    notebook = page.locator(".jp-WindowedPanel-outer")
    edge = sum(notebook.bounding_box()[key] for key in ("y", "height"))
    timeline.view()

    def scroll_lanes_to(y):
        notebook.evaluate("(notebook, by) => notebook.scrollTop += by", timeline.canvas.bounding_box()["y"] - y)
        page.wait_for_timeout(500)  # the frame is told, and then looks

    def check():
        box = timeline.root.locator(".inspector").bounding_box()
        assert box["y"] + box["height"] == pytest.approx(edge, abs=2) and timeline.is_clear("Time spent")

    scroll_lanes_to(edge - 60)
    box = timeline.canvas.bounding_box()
    page.mouse.click(box["x"] + timeline.place("Stream 7", 1e8)["x"], box["y"] + timeline.place("Stream 7", 0)["y"])
    page.wait_for_timeout(500)
    check()
    scroll_lanes_to(edge - 320)
    check()


def test_jupyterlab_shows_picture_and_text_in_an_untrusted_one(lab, new_tab):
    page = new_tab(lab("untrusted")).page
    page.goto(lab("untrusted"))
    output = page.locator(".jp-OutputArea-output").first
    output.locator("img[alt=Timeline]").wait_for()
    assert output.locator("img").evaluate("(image) => image.decode().then(() => image.naturalHeight)") > 100
    assert "graph launches hide" in output.inner_text() and HOSTILE in output.inner_text()
    assert page.locator("iframe[title=graphprof]").count() == 0


def test_outputs_survive_nbconvert(two_results, new_tab, tmp_path):
    # Without the two scripts that nbconvert's own template fetches.
    exporter = pytest.importorskip("nbconvert").HTMLExporter(mathjax_url="data:,", require_js_url="data:,")
    (tmp_path / "converted.html").write_text(exporter.from_notebook_node(two_results)[0], encoding="utf-8")
    page = new_tab().page
    page.goto((tmp_path / "converted.html").as_uri())
    check_both_are_live(page)


def places_in(error):
    """The frames that a cell's error shows."""
    return re.findall(r"^ *((?:Cell|File) .*)", re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback)), re.MULTILINE)


def test_the_magic_profiles_a_cell(tmp_path):
    pytest.importorskip("torch")
    notebook = of_cells(
        "%load_ext graphprof\nimport os, torch",
        "%%graphprof -o 'my traces' --record-shapes\ntotal = torch.ones(3).sum()\ninside = os.environ.get('QD_GRAPH')",
        "print(type(_).__name__, int(total), inside, os.environ.get('QD_GRAPH'))",
        "%%graphprof\n1 / 0",
        "%%graphprof --nonsense\nran = True",
        "print(os.environ.get('QD_GRAPH'), 'ran' in dir())",
        "%%graphprof\nimport asyncio\nword = await asyncio.sleep(0, 'slept')\nawait asyncio.sleep(0, word.upper())",
        "%%graphprof --help",
        "%%graphprof\n'not shown';",
    )
    _, profiled, after, failed, misused, last, awaited, helped, quiet = (
        cell.outputs for cell in executed(notebook, tmp_path, allow_errors=True).cells
    )
    assert len(frames(notebook)) == 3 and after[0].text == "Report 3 0 None\n"
    assert "aten::sum" in graphprof.analyze(tmp_path / "my traces")._evidence[0].trace.names
    assert failed[-1].ename == "ZeroDivisionError" and "--nonsense" in json.dumps(misused)
    assert last[0].text == "None False\n"
    assert places_in(failed[-1]) == ["Cell In[4], line 2"]
    assert [output.output_type for output in (*profiled, *quiet)] == ["execute_result"] * 2  # and nothing on stderr
    assert awaited[0].data["text/plain"] == "'SLEPT'" and "<iframe" in awaited[1].data["text/html"]
    assert [output.name for output in helped] == ["stdout"] and "--with-stack" in helped[0].text
    assert helped[0].text.startswith("usage: %%graphprof [-h]")


def test_a_syntax_error_shows_the_cells_line_alone_and_nothing_runs(tmp_path):
    # One each of the parser, the compiler and the tokenizer.
    mistakes = ["x = (1 +", "return 1", "if ran:\n    x = 1\n  y = 2"]
    cells = [f"%%graphprof\nran = True\n{mistake}" for mistake in mistakes]
    notebook = executed(of_cells("%load_ext graphprof", *cells, "print('ran' in dir())"), tmp_path, allow_errors=True)
    *errors, after = (cell.outputs[0] for cell in notebook.cells[1:])
    assert [places_in(error) for error in errors] == [
        ["Cell In[2], line 3"],
        ["Cell In[3], line 3"],
        ["File <tokenize>:5"],
    ]
    assert after.text == "False\n" and not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_the_magic_names_the_kernels_of_a_compiled_step_unless_replay_is_left_on(tmp_path):
    prepare = """
        %load_ext graphprof
        import torch
        weight = torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16)
        step = torch.compile(lambda x: (x @ x).relu(), mode="reduce-overhead")
        def run():
            for _ in range(5):
                torch.compiler.cudagraph_mark_step_begin()
                step(weight)
        run()
    """
    describe = """
        (gpu,) = _.traces[0].devices
        print(gpu.graphs.launches > 0, any(op.name == "aten::mm" for op in gpu.ops))
    """
    prepare, describe = map(textwrap.dedent, (prepare, describe))
    notebook = of_cells(
        prepare, "%%graphprof --record-shapes\nrun()", describe, "%%graphprof --graphs\nrun()", describe
    )
    _, eager, of_eager, _, of_graphed = (cell.outputs for cell in executed(notebook, tmp_path).cells)
    assert of_eager[0].text == "False True\n" and of_graphed[0].text.startswith("True")
    assert len(frames(notebook)) == 2 and "GPU 0" in eager[-1].data["text/plain"]


def test_every_result_has_text_and_a_picture(comparison):
    for result in (comparison, timing()):
        output = result._repr_mimebundle_()
        assert output["text/plain"] == str(result) and 'src="data:image/svg+xml' in output["text/html"]
        assert HOSTILE not in output["text/html"]


def test_a_large_trace_is_aggregated_to_keep_the_notebook_small(tmp_path):
    event = '{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":%d,"dur":%d}'
    kernels = (event % (1000 + 20 * index, 1 + index * index % 17) for index in range(NOTEBOOK.work + 1))
    (tmp_path / "large.json").write_text(f'{{"traceEvents": [{",".join(kernels)}]}}')
    html = graphprof.analyze(tmp_path / "large.json")._repr_mimebundle_()["text/html"]
    assert f"Aggregated: {NOTEBOOK.work + 1:,} GPU events" in html and len(html) < 2_000_000
