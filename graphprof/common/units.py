"""Quantities as people read them."""

US = 1_000
MS = 1_000_000
SECOND = 1_000_000_000

UNLIKE_STEPS = 1.25  # the longest over the shortest. Below it, the median is near every step


def duration(ns: float) -> str:
    """About three significant digits in the largest unit that fits: `40.5 ms`."""
    for scale, unit in ((SECOND, "s"), (MS, "ms"), (US, "us")):
        value = ns / scale
        if abs(value) >= 0.9995:
            return f"{value:,.0f} {unit}" if abs(value) >= 99.95 else f"{value:.3g} {unit}"
    return f"{ns:.0f} ns"


def byte_size(size: float) -> str:
    """A size in the units of torch's own messages: `1.5 GiB`."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(value := size / 2**power) >= 0.9995:
            return f"{value:,.0f} {unit}" if abs(value) >= 99.95 else f"{value:.3g} {unit}"
    return f"{size:.0f} B"


def precise_time(ms: float) -> str:
    """Four digits, since a timer's users look for differences of a percent."""
    value, unit = (ms * 1000, "us") if ms < 1 else (ms, "ms") if ms < 1000 else (ms / 1000, "s")
    return f"{value:#.4g}".rstrip(".") + f" {unit}"


def percent(share: float) -> str:
    """Whole percent, but never rounded to none or all."""
    if 0 < share < 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def signed_percent(change: float) -> str:
    """`+3.1%`, and never `-0.0%`."""
    return f"{round(change, 3) or 0:+.1%}"


def count(number: int, noun: str, plural: str = "") -> str:
    """`1 launch`, `1,200 launches`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def span_of(low: int, high: int) -> str:
    """`4.4 to 4.6 ms`, or `900 us to 1.1 ms`."""
    first, last = duration(low), duration(high)
    return f"{first.split()[0] if first.split()[-1] == last.split()[-1] else first} to {last}"


def step_length(median: int, extremes: tuple[int, int] | None) -> str:
    """`6 ms`, or for steps of unlike lengths `5.9 to 36 ms (median 6 ms)`."""
    if extremes and extremes[1] > UNLIKE_STEPS * extremes[0]:
        return f"{span_of(*extremes)} (median {duration(median)})"
    return duration(median)
