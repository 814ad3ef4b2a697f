"""What torch.compile cost, in words."""

from graphprof.common.units import count, duration
from graphprof.results.compiling import Compiling, GraphBreak, Recompile

_NO_BREAKS = "Move that out of the compiled function."
_NO_RECOMPILES = "Keep that value fixed, pass it as a tensor, or mark a size with torch._dynamo.mark_dynamic."


def sentences(found: Compiling | None, verbose: bool) -> list[str]:
    """Unless verbose, only the costliest break and recompile are given."""
    if found is None or not (found.compiles or found.breaks or found.recompiles):
        return []
    scope = "in this process" if found.whole_process else "in this trace"
    compiles = "the last " * found.truncated + count(found.compiles, "compilation")
    facts = [f"{compiles} took {duration(found.ns)} {scope}"] if found.compiles else []
    facts += [count(len(found.breaks), "graph break")] if found.breaks else []
    if found.recompiles:
        again = count(sum(each.count for each in found.recompiles), "recompile")
        is_all = found.whole_process and not found.truncated
        facts.append(again if is_all else f"at least {again} since the process began")
    summary = f"torch.compile: {'; '.join(facts)}."
    if not found.whole_process:
        return [
            summary + " graphprof.session() records their lines and reasons." * bool(found.breaks or found.recompiles)
        ]
    most = None if verbose else 1
    return [summary, *map(_break, found.breaks[:most]), *map(_recompile, found.recompiles[:most])]


def _break(each: GraphBreak) -> str:
    cost = f" costs the traced host {duration(each.ns / each.count)} a call" if each.count else ""
    place = f"at {each.where}" if each.reason else each.where
    return f"The graph break {place}{cost}" + (f": {each.reason.rstrip('.')}. {_NO_BREAKS}" if each.reason else ".")


def _recompile(each: Recompile) -> str:
    text = f"{count(each.count, 'recompile')} of {each.where} took {duration(each.ns or 0)}"
    return f"{text}, as this guard failed: {each.reason.rstrip('.')}. {_NO_RECOMPILES}" if each.reason else f"{text}."
