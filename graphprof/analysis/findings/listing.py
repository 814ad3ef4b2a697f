"""Asks each cause's rule for its finding."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from graphprof.analysis.findings import host
from graphprof.analysis.totals import Totals
from graphprof.results.advice import Finding, Fix
from graphprof.results.causes import BY_KEY


def list_findings(gpus: Sequence[Totals], fixes: Sequence[Fix]) -> tuple[Finding, ...]:
    """The findings of these GPUs, costliest first."""
    rules = [import_module(f"{__package__}.{key}").find for key, cause in BY_KEY.items() if cause.finding]
    found = (finding for totals in gpus for rule in rules if (finding := rule(totals)))
    devices = {totals.report.id: totals.report for totals in gpus}
    found = (
        replace(each, advice=host.remedy(each, devices[each.device], fixes)) if each.kind == "host" else each
        for each in found
    )
    return tuple(sorted(found, key=lambda finding: -finding.cost_ns))
