"""The markup that static/timeline/ brings to life."""

from graphprof.views.html.parts import PageSetting, key, muted
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.palette import STYLES
from graphprof.views.timeline import payload, picture
from graphprof.views.timeline.scene import Scene

_KEYS = {
    "Zoom": "the wheel, W and S; a double click or F zooms to the selection",
    "Pan": "Shift with a drag or the wheel, a drag on the axis, A and D",
    "Select": "a click, a tap or Enter; then the arrow keys move the selection, also onto a chart and along it",
    "Measure": "a drag across the lanes; M measures the view",
    "Steps": "a click on the strip, [ and ]",
    "Search": '/, then Enter and Shift+Enter; "quotes" match a whole name, and op:"name" the work of one op',
    "Clear": "Esc clears the selection and the search; 0 also shows all",
}


def timeline(scene: Scene | None, setting: PageSetting) -> Content:
    if scene is None:
        return None
    setting.scenes.append(scene)
    prompt = "Find a kernel, op, module or cause"
    toolbar = [
        tag("span", scene.axis, class_="muted grow"),
        tag("span", class_="muted found", role="status"),
        tag("input", type="search", placeholder=prompt, aria_label=prompt) if scene.labels else None,
        tag("button", "+", class_="button", data_action="in", aria_label="Zoom in"),
        tag("button", "\N{MINUS SIGN}", class_="button", data_action="out", aria_label="Zoom out"),
        tag("button", "Show all", class_="button", data_action="home"),
    ]
    hint = "Click selects · drag measures · Shift+drag pans · " + (
        "after a click, the wheel zooms" if setting.in_notebook else "wheel zooms"
    )
    keys = tag("dl", [tag("div", tag("dt", task), tag("dd", how)) for task, how in _KEYS.items()], class_="remarks")
    still = tag("noscript", picture.image(scene)) if not setting.in_notebook else None
    return tag(
        "div",
        tag("div", toolbar, class_="line"),
        tag("div", still, class_="plot", tabindex=0, role="group", aria_label="Timeline. Enter selects an event."),
        tag("div", class_="inspector", role="region", aria_label="Selection", aria_live="polite", hidden=True),
        tag("div", _legend(scene), class_="legend"),
        tag("details", tag("summary", hint, " · all keys", class_="muted"), keys, class_="keys"),
        map(muted, scene.notes),
        tag("script", Markup(payload.encode(scene)), type="application/octet-stream"),
        class_="timeline",
    )


def _legend(scene: Scene) -> list[Markup]:
    used = {(label.style, label.inferred) for label in scene.labels}
    keys = [
        key(name, style.title + (" (inferred)" if inferred else ""), inferred=inferred)
        for name, style in STYLES.items()
        for inferred in (False, True)
        if (name, inferred) in used and name != "step"  # the strip has its own title
    ]
    lines = (line for group in scene.groups for lane in group.lanes for line in lane.series)
    dots = {line.name: line.style for line in lines if line.shape == "dots"}
    return keys + [tag("span", tag("span", "● ", style=f"color:var(--{style})"), name) for name, style in dots.items()]
