"""A trace's plan as a staircase of bars, and the answers to its what-ifs."""

from graphprof.common.units import duration, span_of
from graphprof.results.report import TraceReport
from graphprof.views import plan as words
from graphprof.views.html.parts import bar, prose
from graphprof.views.markup import Content, Markup, tag


def plan(trace: TraceReport) -> Content:
    answers = [tag("p", tag("b", "What if: "), prose(words.answer(trace, each))) for each in trace.what_if]
    return [_steps(trace) if words.has_plan(trace) else None, answers]


def code(text: str | None) -> Content:
    return tag("pre", tag("code", text)) if text else None


def _steps(trace: TraceReport) -> Markup:
    before = max(trace.models[0].step_ns, 1)
    now = [tag("b", "As it is"), bar({"rest": 1}), tag("b", duration(before))]
    rows = [tag("li", now, class_="stair")]
    for step in trace.plan:
        left = min(step.step_after_ns / before, 1)
        summary = [
            tag("span", tag("b", step.remedy), f" ({words.CHANGES_RESULTS})" if step.changes_results else None),
            bar({"rest": left}),
            tag("span", tag("b", duration(step.step_after_ns)), f" ({span_of(*step.step_after_range_ns)})"),
        ]
        rows.append(
            tag(
                "li",
                tag("details", tag("summary", summary, class_="stair"), tag("p", prose(step.advice)), code(step.code)),
            )
        )
    title = f"From {words.start(trace)}. Each time is with all the remedies so far; open one for its code."
    return tag("div", tag("h2", "Plan"), tag("p", title, class_="muted"), tag("ol", rows), class_="plan")
