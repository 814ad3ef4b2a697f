"""The frame around every page."""

from graphprof._version import __version__
from graphprof.results.result import Result
from graphprof.results.views import view
from graphprof.views.html import assets
from graphprof.views.html.parts import Body, PageSetting, Routes, prose
from graphprof.views.markup import Markup, tag
from graphprof.views.privacy import for_sharing
from graphprof.views.timeline.build import FILE


def page(result: Result, routes: Routes | None = None) -> str:
    """With `routes`, the page can open each trace in Perfetto, and fetch the timelines that it does not hold."""
    return document(result, PageSetting(FILE, routes))


def document(result: Result, setting: PageSetting) -> str:
    with for_sharing(result, name_stragglers=True):
        return _framed(view(result, "html")(result, setting), setting)


def _framed(body: Body, setting: PageSetting) -> str:
    # The browser itself then enforces that the page loads nothing, and runs no script but ours.
    policy = (
        f"default-src 'none'; script-src 'sha256-{assets.script_digest()}'; style-src 'unsafe-inline'; img-src data:"
    )
    head = [
        tag("meta", charset="utf-8"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content=policy + ("; connect-src 'self'" if setting.routes else ""),
        ),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="generator", content=f"graphprof {__version__}"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{body.subject} · graphprof"),
        tag("style", Markup(assets.style())),
    ]
    top = [
        tag("span", tag("b", "graphprof"), " · ", body.subject, class_="muted grow"),
        tag("button", "Light / dark", class_="button theme"),
    ]
    astray = tag("p", class_="astray", role="alert", hidden=True)  # for an address that leads nowhere
    content = [tag("header", top, class_="line"), tag("main", astray, tag("h1", prose(body.headline)), body.content)]
    script = tag("script", Markup(assets.script()))
    html = tag("html", tag("head", head), tag("body", content, script, data_notebook=setting.in_notebook), lang="en")
    # ASCII reads the same whichever encoding the page is written or served in.
    return "<!doctype html>" + html.encode("ascii", "xmlcharrefreplace").decode()
