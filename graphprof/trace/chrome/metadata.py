"""What the top-level keys of a trace say."""

from typing import Any, TypeVar

import msgspec

from graphprof.trace.chrome.events import UNDECODABLE
from graphprof.trace.model import GpuProperties

WARNINGS_KEY = "graphprof_warnings"  # an export is valid JSON, and keeps here what was wrong with its source
SOURCE_FORMAT_KEY = "graphprof_source_format"  # in an export that had to be written in torch's form

_T = TypeVar("_T")


class _Device(msgspec.Struct):
    id: int | None = None
    name: str = ""
    numSms: Any = None
    computeMajor: Any = None
    computeMinor: Any = None
    totalGlobalMem: Any = None


def lookup(metadata: dict[str, bytes], key: str, kind: type[_T] | Any) -> _T | None:
    """A top-level key's value. None where the key is absent or holds something else."""
    try:
        return msgspec.json.decode(metadata.get(key, b""), type=kind, strict=False)
    except UNDECODABLE:
        return None


def gpus(metadata: dict[str, bytes]) -> dict[int, GpuProperties]:
    devices: list[_Device] = lookup(metadata, "deviceProperties", list[_Device]) or []
    return {
        place if device.id is None else device.id: GpuProperties.checked(
            device.name, device.numSms, device.computeMajor, device.computeMinor, device.totalGlobalMem
        )
        for place, device in enumerate(devices)
    }
