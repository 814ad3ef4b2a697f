"""A clock log as one series of samples for each GPU, still on the log's own clock."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphprof.common.units import SECOND, count
from graphprof.trace.clock_log import fields, stamps
from graphprof.trace.clock_log.fields import MEASURES
from graphprof.trace.clock_log.rows import Rows
from graphprof.trace.clock_log.table import GpuLabels, LogTable
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Source, StrPath, opened
from graphprof.trace.model import Floats, Ints, Notice

_COARSEST = 2 * SECOND  # a clock that ticks more slowly cannot be lined up with kernels
_MAX_GPUS = 16  # in one machine, for a log that does not name them
_ROUND_GAP = 3  # nvidia-smi waits at least this much longer between rounds than between the GPUs of a round
_REGULAR_ROUNDS = 0.9  # the share of rounds that must show that wait; a busy machine delays a few
_JUDGED_ROWS = 2_000  # over a hundred rounds of the most GPUs


@dataclass(frozen=True)
class GpuSeries:
    number: int  # nvidia-smi's index, which need not be CUDA's
    uuid: str
    name: str
    times: tuple[Ints, Ints]  # sorted, with dates read month first and day first
    values: dict[str, Floats]


@dataclass(frozen=True)
class Log:
    path: str
    gpus: list[GpuSeries]
    period: int  # as in stamps.Form
    zoned: bool
    host: str  # empty without such a column
    modified_ns: int
    notices: list[Notice]


def read_log(path: StrPath, record_with: str = fields.NVIDIA_SMI) -> Log:
    """`record_with` is the command that a refusal recommends."""
    with opened(path) as source:
        rows, table = Rows(source, record_with), LogTable()
        for batch in rows:
            table.add(batch)
        times, values = table.pop("stamps"), {name: table.pop(name) for name in (*MEASURES, "reasons")}
        forms = times[:, stamps.FORM][times[:, stamps.FORM] != stamps.UNREADABLE]
        usual = int(np.bincount(forms).argmax())  # a cut timestamp can pass for one of another form
        rows.skipped += int(np.count_nonzero(forms != usual))
        samples = np.flatnonzero((times[:, stamps.FORM] == usual) & (values["sm_mhz"] > 0))
        if not len(samples):
            raise Refusal("its SM clock column holds no value; this GPU or MIG slice may not report its clock")
        period, zoned = stamps.FORMS[usual]
        gpus = []
        for place, (labels, own) in enumerate(_by_gpu(list(table.labels), table.pop("labels"), samples, times)):
            own_times, order = _sample_times(times.take(own, axis=0), period, record_with)
            own_values = {name: column.take(own[order]) for name, column in values.items()}
            gpus.append(GpuSeries(int(labels.number or place), labels.uuid, labels.name, own_times, own_values))
        rows.skipped += len(samples) - sum(len(gpu.times[0]) for gpu in gpus)  # they do not say which GPU they are of
        return Log(os.fspath(path), gpus, period, zoned, table.host, source.modified_ns, _notices(path, rows, source))


def _by_gpu(labels: list[GpuLabels], label: Ints, samples: Ints, times: Ints) -> Iterator[tuple[GpuLabels, Ints]]:
    """Each GPU's labels and rows. Rows are of one GPU if they agree on the surest label that the log has."""
    uses = np.bincount(label[samples], minlength=len(labels))
    used = np.flatnonzero(uses).tolist()
    if len({labels[each].number for each in used}) == len(samples) > _MAX_GPUS:  # `index` counts the rows
        labels = [each._replace(number="") for each in labels]
    field = next((name for name in GpuLabels._fields[:-1] if any(getattr(labels[each], name) for each in used)), "name")
    groups: dict[str, list[int]] = {}
    for each in used:
        if (key := getattr(labels[each], field)) or field == "name":
            groups.setdefault(key, []).append(each)
    gpu = np.full(len(labels), len(groups))  # rows that lack the label come last, and are left out
    for place, members in enumerate(groups.values()):
        gpu[members] = place
    gpu = gpu[label[samples]]
    parts = np.split(samples[np.argsort(gpu, kind="stable")], np.cumsum(np.bincount(gpu, minlength=len(groups))))
    for members, rows in zip(groups.values(), parts, strict=False):
        turns = _turns(times[rows, stamps.MONTH_FIRST]) if field == "name" else 1
        yield from ((labels[max(members, key=uses.__getitem__)], rows[turn::turns]) for turn in range(turns))


def _turns(time: Ints) -> int:
    """How many unnamed GPUs take turns in the rows: each round of them is followed by the same long wait."""
    gaps = np.diff(time[:_JUDGED_ROWS])
    if not np.any(time % (SECOND // 10)):  # rounded times bunch up in the same way
        return 1
    for turns in range(2, _MAX_GPUS + 1):
        rounds = gaps[: len(gaps) // turns * turns].reshape(-1, turns)
        if len(rounds) >= 2 and np.mean(rounds[:, -1] > _ROUND_GAP * rounds[:, :-1].max(axis=1)) > _REGULAR_ROUNDS:
            return turns
    return 1


def _sample_times(times: Ints, period: int, record_with: str) -> tuple[tuple[Ints, Ints], Ints | slice]:
    """One GPU's GpuSeries.times, and the order of its rows that they are in."""
    month_first, day_first = times[:, stamps.MONTH_FIRST], times[:, stamps.DAY_FIRST]
    if period:
        wraps = period * np.cumsum(np.diff(month_first, prepend=month_first[0]) < -period // 2)
        month_first, day_first = month_first + wraps, day_first + wraps
    order = np.argsort(month_first, kind="stable") if (month_first[1:] < month_first[:-1]).any() else slice(None)
    spread = _spread(month_first[order], record_with)
    return (month_first[order] + spread, np.maximum.accumulate(day_first[order] + spread)), order


def _spread(time: Ints, record_with: str) -> Ints:
    """Where in its tick each sample most likely fell, for a log that lost its fractions of a second."""
    is_new = np.r_[True, time[1:] > time[:-1]]
    rounded = 2 * np.count_nonzero(is_new[:-1] & ~is_new[1:]) >= np.count_nonzero(is_new)  # most times repeat
    if not rounded and np.any(time % SECOND):
        return np.zeros(len(time), np.int64)
    firsts = np.flatnonzero(is_new)
    ticks, repeats = time[firsts], np.diff(np.r_[firsts, len(time)])
    tick = int(np.diff(ticks).min()) if rounded and len(ticks) > 1 else 0 if np.any(time % SECOND) else SECOND
    if rounded and not np.any(time % (10 * SECOND)) and (tick > _COARSEST or len(ticks) == 1):
        raise Refusal(
            "its times have lost their seconds, as when a spreadsheet rounds them on saving. Use the original file,"
            f" or record with: {record_with}"
        )
    place = np.arange(len(time)) - np.repeat(firsts, repeats)
    full = np.repeat(repeats, repeats)
    if rounded and len(ticks) > 2:  # the log began late in its first tick, and ended early in its last
        usual = int(np.median(repeats))
        place[: repeats[0]] += max(usual - repeats[0], 0)
        full[: repeats[0]], full[-repeats[-1] :] = max(usual, repeats[0]), max(usual, repeats[-1])
    return ((place + 0.5) / full * min(tick, _COARSEST)).astype(np.int64)


def _notices(path: StrPath, rows: Rows, source: Source) -> list[Notice]:
    notices = []
    if source.fault:
        notices.append(Notice("log_rows_skipped", f"Rows of {path} may be missing: {source.fault}."))
    if rows.skipped:
        notices.append(Notice("log_rows_skipped", f"Skipped {count(rows.skipped, 'unreadable row')} of {path}."))
    if rows.headerless:
        message = f"{path} has no header, so its one column in MHz was taken as the SM clock. Leave out `noheader`."
        notices.append(Notice("log_without_header", message))
    return notices
