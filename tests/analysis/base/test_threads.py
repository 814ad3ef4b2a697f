import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphprof.analysis.base.threads import ANY_THREAD, on_own_thread
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Host

EVENTS = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 25), st.integers(0, 2)), max_size=15)
STRETCHES = st.lists(st.tuples(st.integers(0, 6), st.integers(1, 9), st.integers(ANY_THREAD, 2)), max_size=10)


@given(EVENTS, STRETCHES, st.booleans())
def test_overlaps_agree_with_plain_loops(events, stretches, outermost):
    events = sorted((start, start + length, thread) for start, length, thread in events)
    start, end, owner = np.array(events, np.int64).reshape(-1, 3).T
    pause, length, thread = np.array(stretches, np.int64).reshape(-1, 3).T
    time = Intervals(np.cumsum(pause + length) - length, np.cumsum(pause + length))
    expected = []
    for (begin, finish), whose in zip(time.pairs(), thread, strict=True):
        rows = [row for row in range(len(events)) if whose in (ANY_THREAD, owner[row])]
        for place, row in enumerate(rows):
            hidden = outermost and any(end[earlier] > start[row] for earlier in rows[:place])
            if not hidden and max(begin, start[row]) < min(finish, end[row]):
                expected.append((row, max(begin, start[row]), min(finish, end[row])))
    host = Host(start, end, name=owner, thread=owner, kind=owner, role=owner)
    found = on_own_thread(time, thread, host, np.arange(len(events)), outermost=outermost)
    assert set(zip(*found, strict=True)) <= set(expected)
    assert found.time.pairs() == Intervals.union(*np.array(expected, np.int64).reshape(-1, 3).T[1:]).pairs()
    assert not outermost or len(found.rows) == len(expected)


def test_a_deep_nest_meets_each_stretch_once():
    start, thread = np.arange(1000), np.zeros(1000, np.int64)
    host = Host(start, 10_000 - start, name=thread, thread=thread, kind=thread, role=thread)
    found = on_own_thread(Intervals(2000 + 2 * start, 2001 + 2 * start), thread, host, start)
    assert (len(found.rows), found.time.total) == (1000, 1000)
