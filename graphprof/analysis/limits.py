"""The verdict on a figure that is known, which the gates for time and for memory share."""

from graphprof.results.gate import Gate


def compared(kind: str, limit: float, value: float, message: str, stated: str) -> Gate:
    """`stated` is the limit in words."""
    if value > limit:
        return Gate(kind, "failed", limit, value, f"{message}, over the limit of {stated}")
    return Gate(kind, "passed", limit, value, f"{message}, within the limit of {stated}")
