"""Hold every switch off. The first hold in a process sets them, and the last release puts them back."""

from typing import TYPE_CHECKING

from graphprof.common.warn import warn
from graphprof.switches import registry
from graphprof.switches.frameworks import raw_graphs
from graphprof.switches.held_switch import State
from graphprof.switches.switch_set import SwitchSet, lock

if TYPE_CHECKING:  # it needs msgspec, which a program started by `graphprof run` may not have
    from graphprof.common.record import ReplaySite, SwitchStatus

_holds: list["Hold"] = []
_switches = SwitchSet(lambda: any(held.all_ranks for held in _holds))


class Hold:
    """Keeps graph replay off, in every thread, until it is released."""

    def __init__(self, all_ranks: bool) -> None:
        self.all_ranks: bool = all_ranks
        self._final: list[tuple[str, State, str]] | None = None
        self._sites = raw_graphs.SiteCounter()

    def statuses(self) -> tuple["SwitchStatus", ...]:
        from graphprof.common.record import SwitchStatus

        return tuple(SwitchStatus(*status) for status in self._statuses())

    def unregistered_replays(self) -> tuple["ReplaySite", ...]:
        from graphprof.common.record import ReplaySite

        return tuple(ReplaySite(*site, count) for site, count in self._sites.counts.copy().most_common())

    def release(self) -> None:
        try:
            errors = self._release()
        except BaseException:
            self._release()  # Ctrl-C must not leave the job half restored
            raise
        for error in errors:
            warn(f"graphprof could not turn graph replay back on for {error}")

    def _take(self) -> None:
        with lock():
            _holds.append(self)
            self._sites.start()
            if not _switches.held:
                _switches.arm((switch.name, switch.arm) for switch in registry.switches())

    def _release(self) -> list[str]:
        with lock():
            self._final = self._statuses()
            self._sites.stop()
            if self in _holds:
                _holds.remove(self)
            return [] if _holds else _switches.restore()

    def _statuses(self) -> list[tuple[str, State, str]]:
        with lock():
            if self._final is not None:
                return self._final
            _switches.refresh()
            return [(switch.name, *switch.status) for switch in _switches.held]


def hold(*, all_ranks: bool = False) -> Hold:
    """Turn replay off. With `all_ranks` the user promises that every rank of the job does so at the same step."""
    held = Hold(all_ranks)
    try:
        held._take()
    except BaseException:
        held.release()
        raise
    return held


def is_held() -> bool:
    return bool(_holds)


def refusals() -> list[str]:
    """A sentence for each held switch that has let replay go on."""
    _switches.refresh()
    return [f"{switch.name}: {switch.status[1]}" for switch in tuple(_switches.held) if switch.declined]


def in_use() -> list[str]:
    """The names of the held switches whose framework has had graphs to replay."""
    _switches.refresh()
    return [switch.name for switch in tuple(_switches.held) if switch.status[0] in ("off", "not_switchable")]
