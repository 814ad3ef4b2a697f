"""Finds a trace's own clock log among several: one for each node of a job, or for each run of a diff."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphprof.common.errors import InputError
from graphprof.trace.clock_log import fields, load
from graphprof.trace.clock_log.join import COVERED_SHARE, Join
from graphprof.trace.clock_log.log import read_log
from graphprof.trace.files.source import StrPath
from graphprof.trace.model import Notice, Trace

# torch's trace handler and graphprof.session() both start a file's name with the host's.
_WORKER_FILE = re.compile(r"(.+?)_(rank\d+_)?\d+\..*pt\.trace\.json")


def attach_logs(trace: Trace, paths: Sequence[StrPath]) -> tuple[Trace, list[InputError]]:
    """The trace with its own logs' samples on its clock, in place of any stored for the same GPUs.

    A log of another time or node is an error only if all are.
    """
    record_with = fields.tool_for(trace)
    logs, errors = [], []
    for path in {os.path.realpath(path): path for path in paths}.values():
        try:
            logs.append(read_log(path, record_with))
        except InputError as error:
            errors.append(error)
    if not len(trace.work):
        return trace, errors
    joins, misses = [], []
    for log in logs:
        try:
            joins.append(Join(trace, log))
        except InputError as miss:
            misses.append(miss)
    if not joins:
        return trace, errors + misses
    chosen, notices = _choose(trace, joins)
    clocks = {device: clock for join in chosen for device, clock in join.clocks.items()}
    # Where each GPU has a log of its own, no one log has them all.
    whole = len(chosen) > 1 and clocks.keys() >= chosen[0].activity.keys()
    notices += [each for join in chosen for each in join.notices if not (whole and each.code == "log_gpu_missing")]
    return replace(trace, clocks={**trace.clocks, **clocks}, warnings=(*trace.warnings, *notices)), errors


def _choose(trace: Trace, joins: list[Join]) -> tuple[list[Join], list[Notice]]:
    if certain := [join for join in joins if join.by_uuid]:
        return sorted(certain, key=lambda join: join.covered), []  # the fullest is applied last
    host, fullest = _host(trace), max(join.covered for join in joins)
    signs: tuple[Callable[[Join], bool], ...] = (
        lambda join: bool(host and re.search(rf"(?<![a-z0-9]){re.escape(host)}(?![a-z0-9])", _names(join))),
        lambda join: join.covered >= COVERED_SHARE * fullest,
        lambda join: join.same_models,
        lambda join: _folder(join.log.path) == _folder(trace.path),
    )
    for sign in signs:
        joins = [join for join in joins if sign(join)] or joins
    if trace.world_size and trace.rank is not None and len(joins) > 1 and not _number_apart(joins):
        # A quiet GPU in one log is no sign here: the ranks of one job work alike, and a straggler differs.
        join = joins[min(trace.rank * len(joins) // trace.world_size, len(joins) - 1)]
        message = (
            f"{len(joins)} clock logs fit this trace. They were taken to be in the order of the ranks, which gives "
            f"rank {trace.rank} {join.log.path}. Name each log after its host to settle it."
        )
        return [join], [Notice("log_node_assumed", message)]
    if _number_apart(joins):
        joins = [join for join in joins if join.same_numbers] or joins
        if all(join.same_numbers for join in joins):
            return joins, []
    if len(joins := _busy_ones(joins)) == 1:
        return joins, []
    message = (
        f"{len(joins)} clock logs fit this trace equally, so none was used: {', '.join(j.log.path for j in joins)}. "
        "Name each log after its host, keep it in the folder of that host's traces, or give only this trace's."
    )
    return [], [Notice("log_ambiguous", message)]


def _host(trace: Trace) -> str:
    """The trace's host name without its domain; empty if unknown."""
    named = _WORKER_FILE.match(os.path.basename(trace.path))
    host = (trace.host_name or (named[1] if named else "")).lower()
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]


def _names(join: Join) -> str:
    return (join.log.host or join.log.path).lower()


def _folder(path: str) -> str:
    return os.path.dirname(os.path.realpath(path))


def _number_apart(joins: list[Join]) -> bool:
    """Whether no two logs share a GPU's number, as when each GPU of a machine was logged on its own."""
    numbers = [gpu.number for join in joins for gpu in join.log.gpus]
    return len(set(numbers)) == len(numbers)


def _busy_ones(joins: list[Join]) -> list[Join]:
    """The joins, without the logs whose GPU was plainly quieter than another's while the work ran."""
    activity = joins[0].activity
    device = max(activity, key=lambda device: activity[device].busy_ns)
    samples = {join: (gpu, join.shift.times(gpu)) for join in joins if (gpu := join.gpus.get(device))}
    return load.plausible(samples, activity[device]) if samples else joins
