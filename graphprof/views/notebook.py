"""A result as a notebook output, which needs no extension and no network."""

from typing import Any

from graphprof.views.html import assets
from graphprof.views.html.document import document
from graphprof.views.html.parts import Setting
from graphprof.views.markup import tag
from graphprof.views.timeline import picture
from graphprof.views.timeline.build import NOTEBOOK


def bundle(result: Any) -> dict[str, Any]:
    """For a Report, Comparison or Timing.

    The HTML holds the result twice. A viewer that trusts it runs the frame, which then hides the picture and text.
    One that does not removes the frame.
    """
    setting = Setting(NOTEBOOK, in_notebook=True)
    page = document(result, setting)
    text = str(result)
    still = tag("div", map(picture.image, setting.scenes[:1]), tag("pre", text, style="white-space:pre;overflow:auto"))
    frame = tag(
        "iframe",
        title="graphprof",
        sandbox="allow-scripts",
        style="display:block;width:100%;height:0;border:0",
        onload=assets.static("embed.js"),
        srcdoc=page,
    )
    # On one line, or the script would fill the diff of every saved notebook.
    return {"text/plain": text, "text/html": tag("div", still, frame).replace("\n", "&#10;")}
