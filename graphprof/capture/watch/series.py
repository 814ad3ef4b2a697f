"""Step time and clock over a whole job, in bounded memory."""

from graphprof.capture.watch.detector import Clock
from graphprof.common.watch_log import Point

MOST_POINTS = 1024  # about one for each pixel of a chart


class Series:
    def __init__(self) -> None:
        self._points: list[Point] = []
        self._width = 1  # steps in a point
        self._first = self._steps = self._total_ns = self._longest_ns = 0

    def add(self, number: int, ns: int, clock: Clock) -> None:
        if not self._steps:
            self._first = number
        self._steps += 1
        self._total_ns += ns
        if ns > self._longest_ns:
            self._longest_ns = ns
        if self._steps >= self._width:
            self.close(clock)

    def close(self, clock: Clock) -> None:
        """Ends the point that is being filled."""
        if self._steps:
            self._points.append(
                Point(self._first, self._steps, self._total_ns // self._steps, self._longest_ns, *clock)
            )
            self._steps = self._total_ns = self._longest_ns = 0
        if len(self._points) >= MOST_POINTS:
            self._points = list(map(_joined, self._points[::2], self._points[1::2]))
            self._width *= 2

    @property
    def points(self) -> tuple[Point, ...]:
        return tuple(self._points)


def _joined(first: Point, second: Point) -> Point:
    steps = first.steps + second.steps
    mean_ns = (first.steps * first.mean_ns + second.steps * second.mean_ns) // steps
    mhz = (first.mhz + second.mhz) / 2 if first.mhz and second.mhz else first.mhz or second.mhz
    longest_ns = max(first.longest_ns, second.longest_ns)
    return Point(first.step, steps, mean_ns, longest_ns, mhz, first.throttled or second.throttled)
