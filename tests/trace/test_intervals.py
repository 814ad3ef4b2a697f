import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphprof.trace.intervals import Intervals, passed

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8)


def build(pairs):
    return Intervals.union([a for a, _ in pairs], [b for _, b in pairs])


def points(pairs):
    return {point for start, end in pairs for point in range(start, end)}


@given(spans, spans)
def test_operators_agree_with_sets(a, b):
    for got, want in [
        (build(a) | build(b), points(a) | points(b)),
        (build(a) & build(b), points(a) & points(b)),
        (build(a) - build(b), points(a) - points(b)),
    ]:
        assert points(got.pairs()) == want
        assert got.total == len(want)
        assert (got.lengths > 0).all()


@given(spans, st.sampled_from([0, 1_715_000_000_000_000_001]))
def test_many_windows_are_exact_at_any_epoch(pairs, epoch):
    time = build([(epoch + start, epoch + end) for start, end in pairs])
    starts = range(-5, 45)
    expected = [len(points(pairs) & set(range(start, start + 7))) for start in starts]
    assert (
        time.within([epoch + start for start in starts], [epoch + start + 7 for start in starts]).tolist() == expected
    )


@given(spans, st.integers(-5, 45), st.integers(0, 20))
def test_windows_agree_with_sets(pairs, start, length):
    inside = points(pairs) & set(range(start, start + length))

    assert build(pairs).within([start], [start + length]).tolist() == [len(inside)]
    assert build(pairs).holds(np.array([start])).tolist() == [start in points(pairs)]
    trimmed = build(pairs).trim(build([(start, start + length)]))
    assert trimmed.pairs() == ([(min(inside), max(inside) + 1)] if inside else [])


@given(spans, st.lists(st.tuples(st.integers(-5, 45), st.integers(-5, 45)), min_size=1, max_size=20))
def test_windows_may_come_in_any_order_and_may_end_before_they_start(pairs, windows):
    expected = [len(points(pairs) & points([window])) for window in windows]
    assert build(pairs).within(*zip(*windows, strict=True)).tolist() == expected


def test_a_window_may_be_as_wide_as_int64():
    limits = np.iinfo(np.int64)
    assert build([(-9, -5), (3, 5)]).within([limits.min], [limits.max]).tolist() == [6]


@given(st.lists(st.integers(0, 9), max_size=6), st.lists(st.integers(-1, 10), max_size=12), st.booleans())
def test_passed_counts_the_marks_up_to_each_moment(marks, moments, ordered):
    moments = sorted(moments) if ordered else moments
    expected = [sum(mark <= moment for mark in marks) for moment in moments]
    assert passed(np.array(sorted(marks), np.int64), np.array(moments, np.int64)).tolist() == expected
