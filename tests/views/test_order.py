from graphprof.results.advice import Finding, Fix
from graphprof.results.entries import in_order, split


def finding(kind, device=0):
    return Finding(kind, "", "", 1, device, 0, 1)


def fix(cause, device=0):
    return Fix(cause, device, "", "", "", 1, None)


def items(entries):
    return [entry.item for entry in entries]


def test_what_misleads_comes_first_and_repeats_come_last():
    fixes = [fix("sync"), fix("sync", 1), fix("gc")]
    urgent, answered, other = [finding("throttle"), finding("throttle", 1)], finding("host"), finding("queued")
    entries = in_order(fixes, [other, answered, *urgent], urgent)
    assert items(entries) == [urgent[0], fixes[0], fixes[2], other, urgent[1], fixes[1]]
    assert [entry.is_repeat for entry in entries] == [False] * 4 + [True] * 2


def test_the_best_fix_keeps_its_place_where_there_is_little_room():
    fixes, urgent = [fix("sync"), fix("gc")], [finding("throttle"), finding("cooldown")]
    shown, rest = split(in_order(fixes, urgent, urgent), 2)
    assert (items(shown), items(rest)) == ([urgent[0], fixes[0]], [urgent[1], fixes[1]])
