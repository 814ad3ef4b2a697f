"""Which of a trace's top-level keys an export keeps. Jobs put anything there, such as a command line with a token."""

import re
from collections.abc import Mapping

_NEEDED = re.compile(
    "schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds|host_name|graphprof(_source_format)?"
    r"|(cuda|cupti|hip|roctracer|rocprofiler)[\w-]*_version|span_inde?x"  # which profiler wrote it, and on what
    "|record_shapes|profile_memory|with_(stack|flops|modules)|Framework"  # for torch-tb-profiler
    "|displayTimeUnit|stackFrames|samples"  # of the Chrome format itself
)
_JAX_KEY, _JAX_MARK = "metadata", b"highres-ticks"


def needed(metadata: Mapping[str, bytes]) -> dict[str, bytes]:
    kept = {key: value for key, value in metadata.items() if _NEEDED.fullmatch(key)}
    if _JAX_MARK in metadata.get(_JAX_KEY, b""):  # by which its files are known
        kept[_JAX_KEY] = b'{"%b": true}' % _JAX_MARK
    return kept
