"""Reads the logs of `watch`, and picks the latest job among those of a folder."""

from collections.abc import Iterable, Mapping

import msgspec

from graphprof.analysis.watch import trace_path
from graphprof.api.inputs.latest_run import Recording
from graphprof.common.units import SECOND
from graphprof.common.watch_log import FORMAT_VERSION, VERSION_KEY, WatchLog
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Source

MAX_LOG_BYTES = 16 << 20  # `watch` writes under a hundredth of this
# A log that has not ended is written again within a few seconds, so its job ran at most this much longer.
UNWRITTEN_NS = 10 * SECOND


def read_log(source: Source) -> WatchLog:
    text = bytearray()
    for block in source.text():
        if len(text := text + block) > MAX_LOG_BYTES:
            raise Refusal(f"is over {MAX_LOG_BYTES >> 20} MB, which no log of graphprof.watch() is")
    try:
        data = msgspec.json.decode(text, type=dict)
        if isinstance(version := data.get(VERSION_KEY), int) and version > FORMAT_VERSION:
            raise Refusal(f"is a watch log of format version {version}; upgrade graphprof to open it")
        return msgspec.convert(data, WatchLog)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise Refusal(f"is not a whole log of graphprof.watch(): {source.fault or error}") from error


def traces_of(logs: Mapping[str, WatchLog]) -> list[str]:
    return [trace_path(path, each.name) for path, log in logs.items() for each in log.traces]


def latest_job(logs: Mapping[str, WatchLog], others: Iterable[Recording]) -> dict[str, WatchLog]:
    """The logs of the processes that ran beside the last to start. None, if a session of its own came after them."""
    start_ns = max(log.start_ns for log in logs.values())
    kept: dict[int | str, tuple[str, WatchLog]] = {}
    for path, log in sorted(logs.items(), key=lambda item: item[1].start_ns):
        # A job that starts again at once has the same ranks. With no rank, only the last write shows that it ran on.
        if log.end_ns + UNWRITTEN_NS * (log.rank is not None and not log.ended) >= start_ns:
            kept[path if log.rank is None else log.rank] = path, log
    end_ns = max((log.end_ns + UNWRITTEN_NS * (not log.ended) for _, log in kept.values()), default=0)
    return {} if any(each.start_ns > end_ns for each in others) else dict(kept.values())
