"""The page of a Diff: real steps of each run on one scale, and what moved."""

from pathlib import PurePath

from graphprof.results.diff import Diff, KernelChange, TimeChange
from graphprof.views.html.parts import Body, PageSetting, bar, key, muted, verdicts, warnings
from graphprof.views.html.table import Links, draw
from graphprof.views.html.timeline import timeline
from graphprof.views.markup import Markup, tag
from graphprof.views.tables import diff as tables
from graphprof.views.timeline.diff import diff_scene


def diff_body(diff: Diff, setting: PageSetting) -> Body:
    errors = [tag("p", tag("b", "Error: "), f"{each.path}: {each.message}", class_="warning") for each in diff.errors]
    scene = diff_scene(diff, setting.budget)
    # A rare op may be in none of the steps that are drawn.
    drawn = {(name, label.caption or None) for label in scene.labels for name in (label.name, label.caption)}
    links = Links(holds=lambda query: (query.name, query.op) in drawn)
    longest = max(
        [1, *(ns for row in (*diff.ops, *diff.classes, *diff.causes) for ns in (row.before_ns, row.after_ns))]
    )

    def pair(row: TimeChange | KernelChange) -> Markup:
        """Two bars, with before above after."""
        return tag(
            "div",
            bar({"rest": row.before_ns / longest}, titled=False),
            bar({"kernel": row.after_ns / longest}, titled=False),
        )

    section = tag(
        "section",
        verdicts(diff.gates),
        errors,
        warnings(diff.warnings),
        timeline(scene, setting) if scene.groups else map(muted, scene.notes),
        draw(tables.SIDES, diff, style="rest"),
        tag("div", key("rest", "Before"), key("kernel", "After"), class_="legend"),
        tag(
            "div",
            draw(tables.of_work(diff), diff, links, picture=pair),
            draw(tables.CAUSES, diff, picture=pair),
            class_="tables",
        ),
        draw(tables.KERNELS, diff, links, picture=pair),
    )
    return Body(" to ".join(PurePath(side.path).name for side in diff.sides), diff.headline, section)
