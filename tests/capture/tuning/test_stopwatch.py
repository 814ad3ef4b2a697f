"""How many bursts a timing takes, on a clock that only the steps and the rests move."""

from types import SimpleNamespace

import pytest

from graphprof.capture.tuning import stopwatch
from graphprof.common.units import MS


class Machine:
    """A GPU whose clock drops in each burst, and is back `recovery_s` later."""

    def __init__(self, monkeypatch, steps_ns, recovery_s):
        self.now, self.recovered_at, self.bursts = 0.0, 0.0, []
        self.steps_ns, self.recovery_s = iter(steps_ns), recovery_s
        gauge = SimpleNamespace(reserve=lambda readings: None, queue=lambda: None, collect=self.readings)
        monkeypatch.setattr(stopwatch, "Gauge", lambda torch: gauge)
        monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=lambda: self.now, sleep=self.sleep))
        monkeypatch.setattr(stopwatch, "_burst_ns", self.burst_ns)

    def readings(self):
        return [1980.0 if self.now >= self.recovered_at else 1400.0]

    def sleep(self, seconds):
        self.now += seconds

    def burst_ns(self, step, steps):
        assert self.readings() == [1980.0], "a burst began below the full clock"
        step_ns = next(self.steps_ns)
        self.bursts.append(steps)
        self.now += steps * step_ns / 1e9
        self.recovered_at = self.now + self.recovery_s
        return step_ns


@pytest.mark.parametrize("recovery_s", [0, 0.4])
def test_one_disturbed_burst_does_not_set_the_time_however_long_the_rests(monkeypatch, recovery_s):
    Machine(monkeypatch, [8 * MS, 5 * MS, 5 * MS, 5 * MS, 5 * MS] * 2, recovery_s)
    watch = stopwatch.Stopwatch(None, "cuda", in_lockstep=False)
    assert [watch.step_ns(None), watch.step_ns(None)] == [5 * MS, 5 * MS]


@pytest.mark.parametrize(
    ("step_ms", "in_lockstep", "bursts"),
    [
        (0.1, False, [4, 32, 32, 32, 32]),
        (5, False, [4, 5, 5, 5, 5]),
        (40, False, [4, 4, 4]),
        (2000, False, [4]),
        (0.1, True, [4] * 5),
        (2000, True, [4] * 5),
    ],
)
def test_a_slow_step_runs_less_often_unless_ranks_must_keep_step(monkeypatch, step_ms, in_lockstep, bursts):
    machine = Machine(monkeypatch, [round(step_ms * MS)] * 5, recovery_s=0.1)
    stopwatch.Stopwatch(None, "cuda", in_lockstep=in_lockstep).step_ns(None)
    assert machine.bursts == bursts
