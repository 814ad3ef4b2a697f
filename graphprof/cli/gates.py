"""`--fail-on`: reading the limits, and reporting the verdicts."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

from graphprof.analysis.gate import SHARE_KINDS, SLOWER, STEP, WARNINGS
from graphprof.analysis.memory.gate import LEAK, MEMORY
from graphprof.api.inputs.selection import nanoseconds
from graphprof.cli import output
from graphprof.common.errors import GraphprofError
from graphprof.results.gate import Gate

NOT_JUDGED = 3  # the exit code where no gate failed, but one could not be judged
DEFAULT_LIMIT_PERCENT = 1.0  # the share from which a report lists a finding
MAX_SLOWER_PERCENT = 10_000  # a step can be over 100% slower, but a limit beyond this is a typing mistake


def _entries(values: Iterable[str], kinds: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    for entry in (entry for value in values for entry in value.split(",")):
        kind, has_limit, text = (part.strip() for part in entry.partition("="))
        if kind == SLOWER and kind not in kinds:
            raise click.BadParameter(f"{SLOWER} needs two runs: graphprof diff BEFORE AFTER --fail-on {SLOWER}")
        if kind not in kinds:
            known = f"{SLOWER}=PERCENT or {MEMORY}=PERCENT" if SLOWER in kinds else f"one of {', '.join(kinds)}"
            raise click.BadParameter(f"{kind!r} is not {known}")
        yield kind, text if has_limit else None


def _share(kind: str, text: str, most: float) -> float:
    percent = math.nan
    with contextlib.suppress(ValueError):
        percent = float(text.removesuffix("%"))
    if not 0 <= percent <= most:
        raise click.BadParameter(f"{kind}'s limit must be a percentage from 0 to {most:,g}, not {text!r}")
    return percent / 100


def _bytes(kind: str, text: str) -> int:
    if not (size := re.fullmatch(r"(\d{1,15}\.?\d*|\.\d+) ?(?:([KMGT])(i?))?B|0", text, re.IGNORECASE | re.ASCII)):
        raise click.BadParameter(f"{kind} needs a size with its unit, such as {kind}=20GB or {kind}=512MiB")
    return round(float(size[1] or 0) * (1024 if size[3] else 1000) ** " KMGT".index((size[2] or " ").upper()))


def _report_limit(kind: str, text: str | None) -> float:
    if kind in (MEMORY, LEAK):
        return 0 if kind == LEAK and text is None else _bytes(kind, text or "")
    if kind == STEP:
        try:
            return nanoseconds(text or "")
        except GraphprofError:
            raise click.BadParameter(f"{STEP} needs a time with its unit, such as {STEP}=50ms") from None
    if kind == WARNINGS:
        if text is not None and not (text.isdecimal() and len(text) < 10):
            raise click.BadParameter(f"{WARNINGS}' limit must be how many a trace may have, not {text!r}")
        return int(text or 0)
    return DEFAULT_LIMIT_PERCENT / 100 if text is None else _share(kind, text, 100)


def _diff_limit(kind: str, text: str | None) -> float:
    return 0.0 if text is None else _share(kind, text, MAX_SLOWER_PERCENT)


def _limits(
    values: tuple[str, ...], kinds: Sequence[str], limit_of: Callable[[str, str | None], float]
) -> dict[str, float]:
    """Of several limits on one kind, the lowest holds them all."""
    limits: dict[str, float] = {}
    for kind, text in _entries(values, kinds):
        limits[kind] = min(limit_of(kind, text), limits.get(kind, math.inf))
    return limits


def _report_limits(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    return _limits(values, (*SHARE_KINDS, STEP, WARNINGS, MEMORY, LEAK), _report_limit)


def _diff_limits(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    return _limits(values, (SLOWER, MEMORY), _diff_limit)


report_option = click.option(
    "--fail-on",
    "limits",
    multiple=True,
    callback=_report_limits,
    metavar="KIND[=LIMIT],...",
    help=f"Exit 1 if the step is longer than {STEP}=TIME, if a trace has more than {WARNINGS}[=COUNT], if its peak "
    f"is over {MEMORY}=SIZE, if memory grows by more than {LEAK}[=SIZE] a step, or if a cause "
    f"costs more than KIND[=PERCENT] of a GPU's span (default 1); exit 3 if that cannot be judged. "
    f"Causes: {', '.join(SHARE_KINDS)}.",
)
diff_option = click.option(
    "--fail-on",
    "limits",
    multiple=True,
    callback=_diff_limits,
    metavar="KIND[=PERCENT],...",
    help=f"Exit 1 if the code is {SLOWER} beyond the noise and this limit, or if the peak of {MEMORY} grows by more; "
    "exit 3 if that cannot be judged.",
)


def announce(gates: Sequence[Gate]) -> int:
    """Says on stderr which gates did not pass, and returns the exit code for them."""
    for gate in gates:
        where = f"{gate.path}: " if gate.path else ""
        if gate.verdict == "failed":
            output.complain(f"{where}{gate.message}")
        elif gate.verdict == "not_judged":
            output.complain(f"{where}--fail-on {gate.kind} cannot be judged: {gate.message}")
    verdicts = {gate.verdict for gate in gates}
    return output.FOUND if "failed" in verdicts else NOT_JUDGED if "not_judged" in verdicts else 0
