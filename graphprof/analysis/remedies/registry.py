"""Every remedy, in the one order in which a set of them is applied: each sees the step as the ones before left it."""

from collections.abc import Iterable

from graphprof.analysis.remedies.async_launches import AsyncLaunches
from graphprof.analysis.remedies.base import Remedy
from graphprof.analysis.remedies.bf16 import Bf16
from graphprof.analysis.remedies.channels_last import ChannelsLast
from graphprof.analysis.remedies.collectives import LessComm, OverlapComm, SmallerBubble
from graphprof.analysis.remedies.compile import Compile
from graphprof.analysis.remedies.copies import LessCopying, Prefetch
from graphprof.analysis.remedies.cpu_ops import MoveToGpu, ShorterOp
from graphprof.analysis.remedies.cuda_graph import CudaGraph, LongerGraph
from graphprof.analysis.remedies.faster_loader import FasterLoader
from graphprof.analysis.remedies.freeze_gc import FreezeGc
from graphprof.analysis.remedies.full_clock import FullClock
from graphprof.analysis.remedies.fused_attention import FusedAttention
from graphprof.analysis.remedies.fused_optimizer import FusedOptimizer
from graphprof.analysis.remedies.keep_memory import KeepMemory
from graphprof.analysis.remedies.less_python import LessPython
from graphprof.analysis.remedies.no_graph_break import NoGraphBreak
from graphprof.analysis.remedies.no_recompile import NoRecompile
from graphprof.analysis.remedies.no_sync import NoSync
from graphprof.analysis.remedies.own_gpu import OwnGpu
from graphprof.analysis.remedies.pad import Pad
from graphprof.analysis.remedies.pinned import Pinned
from graphprof.analysis.remedies.tf32 import Tf32
from graphprof.analysis.remedies.warm_up import WarmUp
from graphprof.common.errors import GraphprofError

REMEDIES: tuple[type[Remedy], ...] = (
    *(OwnGpu, FullClock),
    *(WarmUp, NoRecompile, NoGraphBreak, FasterLoader, KeepMemory, FreezeGc, MoveToGpu, ShorterOp, LessPython),
    *(AsyncLaunches, NoSync, Pinned, Prefetch, LessCopying, SmallerBubble, LessComm, OverlapComm),
    *(FusedAttention, Pad, Tf32, Bf16, ChannelsLast, FusedOptimizer, Compile, CudaGraph, LongerGraph),
)
NAMES = tuple(remedy.name for remedy in REMEDIES)


def parse_sets(texts: str | Iterable[str]) -> tuple[tuple[str, ...], ...]:
    """Each text is a remedy, or several joined by commas."""
    sets = tuple(
        tuple(dict.fromkeys(name.strip() for name in str(text).split(",")))
        for text in ([texts] if isinstance(texts, str) else texts)
    )
    if unknown := [name for names in sets for name in names if name not in NAMES]:
        raise GraphprofError(f"{unknown[0]!r} is not a remedy. The remedies are {', '.join(sorted(NAMES))}")
    return sets
