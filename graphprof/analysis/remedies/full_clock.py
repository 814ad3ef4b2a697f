"""The GPU lowers its clock."""

from functools import cached_property

import numpy as np

from graphprof.analysis.findings.throttle import find
from graphprof.analysis.remedies.base import Words
from graphprof.analysis.remedies.stretched import StretchedKernels
from graphprof.trace.model import Floats


class FullClock(StretchedKernels):
    name, cause, is_estimate = "full_clock", "throttle", True

    def why_not(self) -> str | None:
        known = self.totals.diagnosis.throttling.lost is not None and self.totals.report.clock.lost_ns
        return None if known and find(self.totals) else "no time is known to be lost to throttling"

    @cached_property
    def delay(self) -> Floats:
        lost = self.totals.diagnosis.throttling.lost
        return np.zeros(len(self.device.work)) if lost is None else np.nan_to_num(lost)

    def words(self) -> Words:
        finding = find(self.totals)
        assert finding is not None
        condition = "At full clock, and at best," if self.totals.report.clock.lost_basis == "clock" else "At full clock"
        example = finding.start_ns, finding.end_ns
        return Words(f"GPU {self.device.id}'s clock", finding.message, finding.advice, example, condition)
