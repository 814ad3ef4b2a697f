"""Puts a log's samples on a trace: which zone its times are in, and which of its GPUs is which."""

import re

import numpy as np

from graphprof.common.errors import InputError
from graphprof.common.units import SECOND, count, percent
from graphprof.trace.clock_log import load, zones
from graphprof.trace.clock_log.log import GpuSeries, Log
from graphprof.trace.clock_log.stamps import HOUR, WALL_TIMES
from graphprof.trace.clock_log.zones import Shift, spelled, zone_name
from graphprof.trace.model import ClockLog, Notice, Trace

_MARGIN = 5 * SECOND  # kept on either side of the work, to show the clock before and after it
COVERED_SHARE = 0.9  # of the work; a log's first and last samples may fall just inside it


class Join:
    """One log lined up with a trace that has GPU work. Raises InputError if it cannot be that trace's."""

    def __init__(self, trace: Trace, log: Log) -> None:
        self.log, self.notices = log, list(log.notices)
        self._trace = trace
        self.activity = load.activities(trace.work, trace.base_time_ns)
        self._start = min(activity.start for activity in self.activity.values())
        self._end = max(activity.end for activity in self.activity.values())
        self._uuids = {gpu.device: _plain(gpu.uuid) for gpu in trace.record.gpus if gpu.uuid} if trace.record else {}
        if self._start not in WALL_TIMES or self._end not in WALL_TIMES:
            raise InputError(log.path, f"it cannot be lined up with {trace.path}, which stores no wall-clock time")
        self._candidates = {device: self._could_be(device) for device in self.activity}
        if not any(self._candidates.values()):
            raise InputError(log.path, f"it has none of the GPUs that {trace.path} ran on: their UUIDs differ")
        self.shift, self.covered = self._find_shift()  # `covered` is the share of the work that the log spans
        self.gpus = self._find_gpus(self.shift)  # by device
        clocks = {device: self._clock(device, gpu, self.shift) for device, gpu in self.gpus.items()}
        self.clocks = {device: clock for device, clock in clocks.items() if len(clock.time)}

    @property
    def by_uuid(self) -> bool:
        return all(device in self._uuids and _plain(gpu.uuid) for device, gpu in self.gpus.items())

    @property
    def same_models(self) -> bool:
        return all(self._same_model(device, gpu) for device, gpu in self.gpus.items())

    @property
    def same_numbers(self) -> bool:
        return all(gpu.number == device for device, gpu in self.gpus.items())

    def _could_be(self, device: int) -> list[GpuSeries]:
        gpus = self.log.gpus
        if device in self._uuids and all(_plain(gpu.uuid) for gpu in gpus):
            return [gpu for gpu in gpus if _plain(gpu.uuid) == self._uuids[device]]
        return [gpu for gpu in gpus if self._same_model(device, gpu)] or gpus

    def _same_model(self, device: int, gpu: GpuSeries) -> bool:
        traced, logged = (
            re.sub(r"\W|NVIDIA", "", name.upper()) for name in (self._trace.device_names.get(device, ""), gpu.name)
        )
        return traced in logged or logged in traced

    def _find_shift(self) -> tuple[Shift, float]:
        shares = zones.overlapping(self.log, self._start, self._end)
        if not shares:
            raise InputError(self.log.path, self._miss())
        device = max(filter(self._candidates.get, self.activity), key=lambda device: self.activity[device].busy_ns)
        pairs = {
            (shift, gpu.number): (gpu, shift.times(gpu))
            for shift, share in shares.items()
            if share >= COVERED_SHARE * max(shares.values())
            for gpu in self._candidates[device]
        }
        shifts = list(dict.fromkeys(shift for shift, _ in load.plausible(pairs, self.activity[device])))
        shift, assumption = zones.likeliest(self.log, shifts, self._start)
        if len(shifts) > 1 and assumption:
            self._notice(
                "log_zone_assumed",
                f"fits the trace in {len(shifts)} time zones; {zone_name(shift.offset_s)}, {assumption}, was assumed."
                " If that is wrong, run graphprof with TZ set to the zone of the machine that wrote the log.",
            )
        elif self.log.period == HOUR:
            self._notice("log_zone_assumed", "has lost its dates and hours, so it was lined up by minutes and seconds.")
        if shares[shift] < COVERED_SHARE:
            self._notice(
                "log_partial",
                f"covers only {percent(shares[shift])} of the GPU work. Start it before the job and stop it after.",
            )
        return shift, shares[shift]

    def _miss(self) -> str:
        first, last = (spelled(ns, self.log.period) for ns in zones.extent(self.log))
        zone, tried = (" UTC", "") if self.log.zoned else ("", " in any time zone")
        return (
            f"it does not overlap the trace{tried}: it has samples between {first} and {last}{zone}, and the GPU work"
            f" of {self._trace.path} ran from {spelled(self._start)} to {spelled(self._end)} UTC."
            " Keep the log running, on the same machine, while the trace is recorded"
        )

    def _find_gpus(self, shift: Shift) -> dict[int, GpuSeries]:
        fits = {}
        for device, gpus in self._candidates.items():
            samples = {place: (gpu, shift.times(gpu)) for place, gpu in enumerate(gpus)}
            fits[device] = [gpus[place] for place in load.plausible(samples, self.activity[device])] if gpus else []
        chosen = _assign(fits)
        for device in sorted(fits):
            if device in chosen:
                self._check(device, chosen[device], len(fits[device]), shift)
            else:
                self._notice("log_gpu_missing", f"has no samples for GPU {device}. Log every GPU that the job uses.")
        return chosen

    def _check(self, device: int, gpu: GpuSeries, fitting: int, shift: Shift) -> None:
        if device in self._uuids and _plain(gpu.uuid):
            return
        # With every GPU visible, CUDA numbers identical cards as nvidia-smi does.
        all_visible = len(self._trace.device_names) == len(self.log.gpus) or len(self.activity) == len(self.log.gpus)
        if not self._same_model(device, gpu):
            traced = self._trace.device_names[device]
            self._notice("log_gpu_assumed", f"is of a {gpu.name}, but GPU {device} is a {traced}: is it the right log?")
        elif load.contradicts(gpu, shift.times(gpu), self.activity[device]):
            self._notice("log_gpu_assumed", f"shows GPU {device} idle while it worked: is it the right log?")
        elif fitting > 1 and not (all_visible and gpu.number == device):
            self._notice(
                "log_gpu_assumed",
                f"has {count(fitting, 'GPU')} that could be the trace's GPU {device}; its GPU {gpu.number} was assumed."
                f" Log only the job's GPUs{', with `nvidia-smi -i`' if self._trace.is_nvidia else ''}.",
            )
        elif gpu.number != device:
            why = "the only one that fits its model and load" if len(self.log.gpus) > 1 else "the only one in it"
            self._notice(
                "log_gpu_assumed", f"numbers GPUs differently: its GPU {gpu.number}, {why}, was taken for GPU {device}."
            )

    def _clock(self, device: int, gpu: GpuSeries, shift: Shift) -> ClockLog:
        activity = self.activity[device]
        times = shift.times(gpu)
        first, last = np.searchsorted(times, [activity.start - _MARGIN, activity.end + _MARGIN])
        peaks = gpu.values["max_sm_mhz"][gpu.values["max_sm_mhz"] > 0]
        stored = self._trace.clocks.get(device)
        values = {name: column[first:last].copy() for name, column in gpu.values.items()}
        return ClockLog(
            times[first:last] - self._trace.base_time_ns,
            values["sm_mhz"],
            values["power_w"],
            values["power_limit_w"],
            values["temperature_c"],
            values["reasons"],
            max_sm_mhz=float(np.median(peaks)) if len(peaks) else stored.max_sm_mhz if stored else None,
            source=self.log.path,
            utc_offset_s=None if self.log.zoned or self.log.period == HOUR else shift.offset_s,
        )

    def _notice(self, code: str, message: str) -> None:
        self.notices.append(Notice(code, f"{self.log.path} {message}"))


def _assign(fits: dict[int, list[GpuSeries]]) -> dict[int, GpuSeries]:
    """One logged GPU for each device: by number if that fits them all, else in order, the least doubtful first."""
    numbered = {device: gpu for device, gpus in fits.items() for gpu in gpus if gpu.number == device}
    available = {gpu.number for gpus in fits.values() for gpu in gpus}
    if len(numbered) == min(len(fits), len(available)):
        return numbered
    chosen: dict[int, GpuSeries] = {}
    for device in sorted(fits, key=lambda device: (len(fits[device]), device)):
        taken = {gpu.number for gpu in chosen.values()}
        if free := [gpu for gpu in fits[device] if gpu.number not in taken]:
            chosen[device] = min(free, key=lambda gpu: gpu.number)
    return chosen


def _plain(uuid: str) -> str:
    """A UUID's 32 digits; empty for `[N/A]`."""
    digits = re.sub(r"^gpu|-", "", uuid.strip().lower())
    return digits if re.fullmatch(r"[0-9a-f]+", digits) else ""
