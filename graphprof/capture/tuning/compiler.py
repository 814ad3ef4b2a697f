"""torch.compile on the step's top modules, kept apart from whatever the program compiles itself."""

import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from graphprof.capture.tuning.survey import Survey
from graphprof.switches.undo_log import UndoLog

# These change what the compiler sees. Sets that differ only in other remedies share their compiled code.
RECOMPILING = frozenset({"tf32", "bf16", "channels_last"})

_numbers = itertools.count()


def models(survey: Survey) -> list[Any]:
    return [top for top in survey.tops if next(top.parameters(), None) is not None]


def why_not(survey: Survey) -> str | None:
    if survey.is_compiled:
        return "the step is compiled already"
    return None if models(survey) else "the step calls no module with weights"


class Compiler:
    def __init__(self, torch: Any, survey: Survey, log: UndoLog) -> None:
        """Undoing `log` drops the compiled code."""
        self._torch, self._models = torch, models(survey)
        self._forwards: dict[tuple[frozenset[str], bool], list[Any]] = {}
        self._programs_own = set(map(id, _compiled_code()))
        self._histories = [list(each) for each in _histories()]
        log.defer(self._forget)

    def has_compiled(self, names: Iterable[str]) -> bool:
        return (RECOMPILING.intersection(names), False) in self._forwards

    def apply(self, names: Iterable[str], log: UndoLog, *, eager_random: bool) -> None:
        """With `eager_random`, the compiled code draws the random numbers that eager code would."""
        key = RECOMPILING.intersection(names), eager_random
        if key not in self._forwards:
            options = {"fallback_random": True} if eager_random else None
            self._forwards[key] = [self._torch.compile(_own(each.forward), options=options) for each in self._models]
        for model, forward in zip(self._models, self._forwards[key], strict=True):
            log.replace(model, "forward", forward)

    def _forget(self) -> None:
        if not self._forwards:
            return
        for code in _compiled_code():  # after a graph break, compiled code hangs on the program's own functions
            if id(code) not in self._programs_own:
                self._torch._dynamo.reset_code(code)
        # Or a later session would report the trials' compilations as the program's.
        for history, before in zip(_histories(), self._histories, strict=True):
            history.clear()
            history.extend(before)
        self._forwards.clear()


def _own(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo counts recompiles by code object and learns shapes by name, so each trial gets a new one of both."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=f"tuned_forward_{next(_numbers)}")
    return call


def _histories() -> list[Any]:
    utils = sys.modules.get("torch._dynamo.utils")
    return [getattr(utils, name, []) for name in ("_compilation_metrics", "graph_break_reasons")]


def _compiled_code() -> list[Any]:
    tracker = getattr(sys.modules.get("torch._dynamo.convert_frame"), "input_codes", None)
    return [code for reference in getattr(tracker, "seen", ()) if (code := reference()) is not None]
