"""Reads a report that `analyze --json` wrote."""

import json
from types import GenericAlias
from typing import Any, get_args, get_origin

import msgspec

from graphprof.api.inputs.consistency import check_report
from graphprof.results.causes import GAP_CAUSES
from graphprof.results.report import SCHEMA_VERSION, Report
from graphprof.results.result import FrozenMap
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Source


def read_report(source: Source) -> Report:
    """Inside the block that opened the file. The summary of ranks is left out: it is worked out again."""
    try:
        # Python's own decoder, since only it takes the escapes that stand for a file name that is not UTF-8.
        data = json.loads(b"".join(source.text()), object_hook=_completed)
        if source.fault:
            raise ValueError(source.fault)
        if not isinstance(version := data.get("schema_version", SCHEMA_VERSION), int):
            raise ValueError(f"its schema_version is {version!r:.40}, not a whole number")
        if version > SCHEMA_VERSION:
            raise Refusal(f"is a report of schema version {version}; upgrade graphprof to open it")
        if "traces" not in data and "headline" in data:
            raise Refusal("is the result of another command; only the JSON of `graphprof analyze` can be opened")
        kept = {key: data[key] for key in ("errors", "traces", "left_out", "watch") if key in data}
        report = msgspec.convert(kept, Report, dec_hook=_frozen_map)
        check_report(report)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"is not a whole graphprof report: {source.fault or error}") from error
    return report


def _completed(record: dict[str, Any]) -> dict[str, Any]:
    """A report from before a cause was added has no time under that cause. Private fields are never read."""
    if isinstance(record.get("gap_ns"), dict):
        record["gap_ns"] = dict.fromkeys(GAP_CAUSES, 0) | record["gap_ns"]
    return {key: value for key, value in record.items() if not key.startswith("_")}


def _frozen_map(kind: Any, value: Any) -> Any:
    if get_origin(kind) is not FrozenMap:
        raise TypeError(f"unexpected {kind}")
    return FrozenMap(msgspec.convert(value, GenericAlias(dict, (str, *get_args(kind))), dec_hook=_frozen_map))
