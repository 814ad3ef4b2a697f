"""Names what took the extra time of a slow step, from what it was seen doing and what a usual step does."""

from collections import defaultdict
from collections.abc import Mapping

from graphprof.capture.watch.stacks import PROFILER, Spot

# A cause or a place is named only if it holds this share of the extra time.
ENOUGH = 0.5
# These are timed, where the rest is sampled. Samples fall into them too, and give the place.
TIMED = COMPILING, COLLECTING, LOADING = tuple(Spot(cause, line=-1) for cause in ("compile", "gc", "dataloader"))
UNKNOWN = Spot("unknown")


def blame(seen: Mapping[Spot, float], usual: Mapping[Spot, float], extra_ns: float) -> Spot:
    """`seen` and `usual` are in ns a step."""
    extra = {spot: ns - usual.get(spot, 0) for spot, ns in dict(seen).items()}  # a copy, as the watchdog may add to it
    enough = ENOUGH * extra_ns
    if extra.get(COMPILING, 0) > 0:  # a compilation leaves much garbage, which is collected soon after
        extra[COMPILING] += extra.pop(COLLECTING, 0)
    timed = [spot.cause for spot in TIMED if extra.pop(spot, 0) >= enough]
    causes: dict[str, float] = defaultdict(float)
    functions: dict[Spot, float] = defaultdict(float)
    for spot, ns in extra.items():
        causes[spot.cause] += ns
        functions[spot._replace(line=0)] += ns
    if not timed and causes[PROFILER] >= enough / 2:  # it also slows the rest of the step
        return Spot(PROFILER)
    cause = timed[0] if timed else max(causes, key=causes.__getitem__)
    if not timed and causes[cause] < enough:
        return UNKNOWN
    # An automatic collection begins wherever an object happens to be made, so it has no place.
    function = max((each for each in functions if each.cause == cause), key=functions.__getitem__, default=None)
    if function is None or (functions[function] < enough and cause not in ("dataloader", "compile")):
        # Many places that each took a little longer are a slower host, or a GPU that holds every launch back.
        return UNKNOWN if cause in ("python", "ops") else Spot(cause)
    return max((each for each in extra if each._replace(line=0) == function), key=extra.__getitem__)
