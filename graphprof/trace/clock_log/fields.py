"""What a log's columns are called, and what their cells mean."""

import math
import re
from collections.abc import Sequence

from graphprof.trace import reasons as nvml_reasons
from graphprof.trace.model import Trace

NVIDIA_SMI = (
    "nvidia-smi --query-gpu=timestamp,index,uuid,name,clocks.sm,clocks.max.sm,power.draw,power.limit,temperature.gpu,"
    "utilization.gpu,clocks_throttle_reasons.active --format=csv -lms 20 > clock.csv"
)
AMD_SMI = "amd-smi metric --usage --power --clock --temperature --csv --watch 1 > clock.csv"
OTHER_TOOL = "the device's monitoring tool, as CSV with the columns timestamp and sm_mhz"
# What each tool must be given to write a time column, and a clock column.
OPTIONS = {
    NVIDIA_SMI: ("`timestamp` to the query, or `-o DT` to dmon", "`clocks.sm` to the query, or `-s pc` to dmon"),
    AMD_SMI: ("`--watch 1`", "`--clock`"),
    OTHER_TOOL: ("a column `timestamp`", "a column `sm_mhz`"),
}

Layout = dict[str, int]  # field -> column

# The best name comes first. Case and punctuation do not count, so `Clocks_SM` is `clocks.sm`.
_NAMES = {
    "time": "unix_ns unix_us unix_ms unix_s unix unix_time epoch_ns epoch_ms epoch time_ns timestamp_ns timestamp_ms "
    "timestamp datetime time ts",
    "date": "date",
    "sm_mhz": "clocks.current.sm clocks.sm sm_mhz sm_clock sm_clock_mhz clock_sm clocks.current.graphics clocks.gr "
    "clocks.graphics pclk graphics_mhz gpu_clock clock_mhz gfx_0_clk gfx_clk gfx_clock",
    "max_sm_mhz": "clocks.max.sm max_sm_mhz clocks.max.graphics clocks.max.gr gfx_0_max_clk",
    "power_w": "power.draw.instant power.draw power.draw.average power_w pwr power socket_power power_usage",
    "power_limit_w": "enforced.power.limit power.limit power_limit_w max_power pwr_cap",
    "temperature_c": "temperature.gpu temp_c temperature_c gtemp temp temperature hotspot_temperature hotspot edge",
    "reasons": "clocks_event_reasons.active clocks_throttle_reasons.active reasons throttle_reasons",
    "utilization": "utilization.gpu utilization util gfx_activity gfx",
    "number": "index gpu gpu_index gpu_id device idx",
    "uuid": "uuid gpu_uuid",
    "bus": "pci.bus_id gpu_bus_id",
    "name": "name gpu_name",
    "host": "hostname host host_name node",
}
_REASONS = {
    "gpu_idle": nvml_reasons.IDLE,
    "applications_clocks_setting": nvml_reasons.APPLICATION_CLOCKS,
    "sw_power_cap": nvml_reasons.POWER_CAP,
    "hw_slowdown": nvml_reasons.HARDWARE_SLOWDOWN,
    "sync_boost": nvml_reasons.SYNC_BOOST,
    "sw_thermal_slowdown": nvml_reasons.SOFTWARE_THERMAL,
    "hw_thermal_slowdown": nvml_reasons.HARDWARE_THERMAL,
    "hw_power_brake_slowdown": nvml_reasons.POWER_BRAKE,
    "board_limit": nvml_reasons.BOARD_LIMIT,
    "reliability": nvml_reasons.RELIABILITY,
}
# Fields that each give one bit of the mask.
FLAGS = _REASONS | {"pviol": nvml_reasons.POWER_CAP, "tviol": nvml_reasons.SOFTWARE_THERMAL}
_NAMES |= {flag: f"clocks_event_reasons.{flag} clocks_throttle_reasons.{flag} {flag}" for flag in FLAGS}
MEASURES = ("sm_mhz", "max_sm_mhz", "power_w", "power_limit_w", "temperature_c", "utilization")

_UNIT = re.compile(r"[\[(].*")
_NUMBER = re.compile(r"[=']?\"?\+?(\d[\d.,' \u2019]*(?:[eE][+-]?\d+)?)\s*(?:[A-Za-z%°]{0,4})\"?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_HEX = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_NO_SPACES = str.maketrans("", "", "' \u2019")  # apostrophes group digits too
_MAX_MASK = 1 << 32


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _UNIT.sub("", name.lower()))


_KEYS = {field: [_key(name) for name in names.split()] for field, names in _NAMES.items()}


def named_layout(cells: Sequence[str]) -> Layout:
    keys = {_key(cell): column for column, cell in reversed(list(enumerate(cells)))}  # of equal names, the first
    found = {field: [keys[key] for key in names if key in keys] for field, names in _KEYS.items()}
    layout = {field: columns[0] for field, columns in found.items() if columns}
    # Older GPUs answer [N/A] to the newer names.
    layout |= {f"{field}.spare": found[field][1] for field in MEASURES if len(found[field]) > 1}
    if "pclk" in keys and "sm" in keys:
        layout["utilization"] = keys["sm"]  # in dmon, `sm` is not a clock
    if "date" in layout and "time" not in layout:
        layout["time"] = layout.pop("date")
    return layout


def layout_by_units(cells: Sequence[str], time: int) -> Layout:
    """For `--format=csv,noheader`. A unit settles a column only if no other column has it."""
    patterns = {"sm_mhz": r"\d+ MHz", "power_w": r"[\d.]+ W", "reasons": r"0x[0-9a-fA-F]{16}", "uuid": r"GPU-[\w-]+"}
    layout = {"time": time}
    for field, pattern in patterns.items():
        columns = [column for column, cell in enumerate(cells) if re.fullmatch(pattern, cell)]
        if len(columns) == 1:
            layout[field] = columns[0]
    return layout


def plain_number(text: str, *, whole: bool = False) -> str:
    """A number without group separators, and with a decimal point.

    One separator before three digits groups only if `whole`.
    """
    text = text.translate(_NO_SPACES)
    if (grouped := _GROUPED.fullmatch(text)) and (whole or text.count(grouped[1]) > 1):
        return text.replace(grouped[1], "")
    if "," in text and "." in text:
        text = text.replace("," if text.rfind(".") > text.rfind(",") else ".", "")
    return text.replace(",", ".")


def measure(cell: str, *, whole: bool = False) -> float:
    """NaN for `[N/A]`, `-` and anything else that is not a number."""
    found = _NUMBER.fullmatch(cell)
    try:
        value = float(plain_number(found[1], whole=whole)) if found else math.nan
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def count(cell: str) -> float:
    """A cell's value in a column of whole numbers, in which `1.980` has a group separator."""
    return measure(cell, whole=True)


def mask(cell: str) -> float:
    value = float(int(cell, 16)) if _HEX.fullmatch(cell) else count(cell)
    return value if value < _MAX_MASK else math.nan


def flag(cell: str) -> float:
    words = {"active": 1.0, "true": 1.0, "not active": 0.0, "false": 0.0}
    value = words.get(cell.lower(), measure(cell))
    return value if math.isnan(value) else float(value > 0)


def tool_for(trace: Trace) -> str:
    """How to log the clock of this trace's kind of device."""
    return AMD_SMI if trace.platform == "rocm" else NVIDIA_SMI if trace.is_nvidia else OTHER_TOOL
