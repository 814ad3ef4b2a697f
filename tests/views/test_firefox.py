"""The page in real Firefox, driven through Mozilla's Marionette. Playwright cannot drive a stock Firefox."""

import json
import shutil
import subprocess

import pytest
from browsing import PATIENCE_MS, free_port
from drawn import model

import graphprof
from graphprof.views.html import page

pytestmark = pytest.mark.slow

marionette_driver = pytest.importorskip("marionette_driver")

MS = 1_000_000
# Marionette's own defaults turn off updates and telemetry. Whatever is left goes to a proxy that is not there.
OFFLINE = {"network.proxy.type": 1, "network.proxy.http": "127.0.0.1", "network.proxy.ssl": "127.0.0.1"}
POINT = """const [ns] = arguments, {timeline} = document.querySelector(".timeline"), [panel] = timeline.panels;
const box = panel.canvas.getBoundingClientRect(), lane = panel.lanes.find(({kind}) => kind === "work");
return [box.left + timeline.gutter + (ns - timeline.from) / timeline.step, box.top + lane.top + 3].map(Math.round);"""


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    port, nowhere = free_port(), free_port()
    settings = {
        **OFFLINE,
        "network.proxy.http_port": nowhere,
        "network.proxy.ssl_port": nowhere,
        "marionette.port": port,
    }
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in settings.items()))
    command = [program, "--headless", "--marionette", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            driver = marionette_driver.marionette.Marionette(port=port)
            driver.raise_for_port(timeout=PATIENCE_MS / 1000)
            driver.start_session()
            driver.timeout.implicit = PATIENCE_MS / 1000
            driver.set_window_rect(width=1280, height=1400)
            yield driver
            driver.delete_session()
        finally:
            process.terminate()


def test_selection_ranges_steps_search_and_the_address(firefox, tmp_path):
    (tmp_path / "report.html").write_text(page(graphprof.analyze(model("gemm").save(tmp_path / "trace.json"))))
    firefox.navigate((tmp_path / "report.html").as_uri())

    def text(selector):
        return " ".join(firefox.find_element("css selector", selector).text.split())

    def drag(start, end):
        start, end = (firefox.execute_script(POINT, [ns], sandbox=None) for ns in (start, end))
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*start).pointer_down().pointer_move(*end).pointer_up().perform()
        return text(".inspector")

    def press(keys):
        firefox.actions.sequence("key", "keys").send_keys(keys).perform()

    firefox.find_element("css selector", ".timeline[data-from]")
    assert "Op aten::addmm" in drag(0.5 * MS, 0.5 * MS)
    assert firefox.find_element("css selector", ".links .launch[d^=M]")
    assert "The host waited for a batch." in drag(4 * MS, 4 * MS)
    assert "GPU work 2 ms" in drag(4 * MS, 10 * MS)
    press("]]")
    assert text(".inspector").startswith("ProfilerStep#1")
    press("/head" + marionette_driver.keys.Keys.ENTER)
    assert text(".found").startswith("3 GPU events, 3 ms; 3 host events.")
    selected = text(".inspector")
    assert "Head_0" in selected
    marionette_driver.Wait(firefox, PATIENCE_MS / 1000).until(lambda _: "find=head&slice=" in firefox.get_url())
    firefox.refresh()
    assert text(".inspector:not([hidden])") == selected
