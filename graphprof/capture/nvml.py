"""One GPU's clock, power, temperature and throttle reasons. Whatever NVML cannot give is left out."""

import contextlib
import math
import os
from collections.abc import Callable
from typing import Any

from graphprof.capture import cuda
from graphprof.common.record import GpuRecord

# The share of the highest clock that counts as recovered. A rested GPU may sit a step or two of 15 MHz under it.
CLOCK_IS_BACK = 0.98
# The reasons for a low clock that a rest takes away. Only the newest pynvml names the board limit.
_LIMITS = ("SwPowerCap", "HwSlowdown", "SwThermalSlowdown", "HwThermalSlowdown", "HwPowerBrakeSlowdown")
_BOARD_LIMIT = 0x200

_Query = Callable[[Any, Any], float]


def _instant_power(nvml: Any, handle: Any) -> float:
    field = nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_POWER_INSTANT])[0]
    if field.nvmlReturn != nvml.NVML_SUCCESS or field.valueType != nvml.NVML_VALUE_TYPE_UNSIGNED_INT:
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
    return field.value.uiVal / 1000


# Each metric's queries, best first. The plain power reading is an average over a second, too slow to show a burst.
_QUERIES: dict[str, tuple[_Query, ...]] = {
    "sm_mhz": (lambda nvml, handle: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),),
    "reasons": (
        lambda nvml, handle: nvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda nvml, handle: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    ),
    "power_w": (_instant_power, lambda nvml, handle: nvml.nvmlDeviceGetPowerUsage(handle) / 1000),
    "power_limit_w": (lambda nvml, handle: nvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000,),
    "temperature_c": (lambda nvml, handle: nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU),),
}


class Gpu:
    """An open NVML connection to one CUDA device. With no NVML, or none for this device, it has no metrics."""

    def __init__(self, device: int) -> None:
        self._nvml: Any = None
        self._handle: Any = None
        self._queries: dict[str, _Query] = {}
        self._pid = os.getpid()
        uuid, max_sm_mhz = cuda.device_uuid(device), None
        # Any exception is caught: several packages provide a module named pynvml, and each lacks some names.
        with contextlib.suppress(Exception):
            import pynvml

            pynvml.nvmlInit()
            self._nvml = pynvml
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self._choose_queries()
            max_sm_mhz = float(pynvml.nvmlDeviceGetMaxClockInfo(self._handle, pynvml.NVML_CLOCK_SM))
        self.record = GpuRecord(device, uuid, max_sm_mhz)

    def _choose_queries(self) -> None:
        for metric, queries in _QUERIES.items():
            for query in queries:
                with contextlib.suppress(Exception):
                    query(self._nvml, self._handle)
                    self._queries[metric] = query
                    break

    def read(self, *metrics: str) -> dict[str, float]:
        """The metrics that can be read now, by their `ClockLog` column: all of them, if none is named."""
        values = {}
        for metric, query in self._queries.items():
            if not metrics or metric in metrics:
                with contextlib.suppress(Exception):
                    values[metric] = query(self._nvml, self._handle)
        return values

    def throttled(self) -> bool | None:
        """Whether the clock is being held down now. None where NVML does not say."""
        return self.clock()[1]

    def clock(self) -> tuple[float | None, bool | None]:
        """The clock in MHz, and whether it is being held down."""
        values = self.read("reasons", "sm_mhz")
        if "reasons" not in values:
            return values.get("sm_mhz"), None
        # The power-cap bit stays set for a second or more after the clock has come back.
        is_back = values.get("sm_mhz", 0) >= CLOCK_IS_BACK * (self.record.max_sm_mhz or math.inf)
        limits = _BOARD_LIMIT + sum(getattr(self._nvml, f"nvmlClocksThrottleReason{name}", 0) for name in _LIMITS)
        return values.get("sm_mhz"), bool(int(values["reasons"]) & limits) and not is_back

    def close(self) -> None:
        nvml, self._nvml, self._queries = self._nvml, None, {}
        if nvml is not None and self._pid == os.getpid():
            with contextlib.suppress(Exception):
                nvml.nvmlShutdown()  # NVML counts its users, so the program's own connection stays open
