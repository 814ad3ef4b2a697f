"""The tables of a Tuning, and the sentences that its views share."""

from graphprof.common.units import byte_size, duration
from graphprof.results.tuning import Edit, Trial, Tuning
from graphprof.views.plan import CHANGES_RESULTS
from graphprof.views.tables.columns import DURATION, TEXT, Column, Format, Query, Table
from graphprof.views.tables.frames import Frames, own_frame


def _error(size: float) -> str:
    return f"{size:.0e}".replace("e-0", "e-") if size else "0"


TRIALS = Table(
    "Remedies",
    "trials",
    Trial,
    (
        Column(
            "Remedies", "remedies", Format(", ".join, "name"), search=lambda trial: Query(", ".join(trial.remedies))
        ),
        Column("Step", "step_ns", DURATION),
        Column("Peak", "peak_bytes", Format(byte_size)),
        Column("Error", "output_error", Format(_error)),
        Column("Status", "status", TEXT),
    ),
)

FRAMES: Frames = {"trials": own_frame(TRIALS), "plan": own_frame(Table("Plan", "plan", Edit))}


def headline(result: Tuning) -> str:
    before, after = result.step_before_ns, result.step_after_ns
    if not result.remedies:
        return f"The step takes {duration(before)}, and no remedy was kept."
    text = f"{duration(before)} -> {duration(after)} ({before / after:.2f}x) with {', '.join(result.remedies)}."
    text += f" Outputs agree within {_error(result.output_error)}." if result.output_error else " Outputs are equal."
    if result.peak_before_bytes is not None and result.peak_after_bytes is not None:
        text += f" Peak memory {byte_size(result.peak_before_bytes)} -> {byte_size(result.peak_after_bytes)}."
    return text


def edit_sentence(edit: Edit) -> str:
    name = edit.remedy + f" ({CHANGES_RESULTS})" * edit.changes_results
    where = f" Where: {edit.where}." if edit.where else ""
    return f"Left, and needs an edit: {name}, about {duration(edit.saving_ns)}. {edit.advice}{where}"


def refusals(result: Tuning) -> list[str]:
    """Each reason once, for the smallest set that met it."""
    bad = sorted((trial for trial in result.trials if trial.reason), key=lambda trial: -len(trial.remedies))
    smallest = {trial.reason: trial for trial in bad}
    return [f"{', '.join(each.remedies)}: {each.status}: {str(each.reason).rstrip('.')}." for each in smallest.values()]
