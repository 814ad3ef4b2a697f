"""NVTX and ROCTx ranges, among which torch's emit_nvtx writes its ops."""

import re
from collections.abc import Sequence

import numpy as np

from graphprof.trace.columns import Tables
from graphprof.trace.model import HostKind, Ints

_TORCH_OP = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = ")  # what emit_nvtx appends to an op's name
_SEQUENCE = re.compile(r", seq = (\d{1,18})")
_SIZES = re.compile(r", sizes = (\[.*?\])(?:, [a-z_]+ = |$)")


def add_ranges(tables: Tables, start: Ints, end: Ints, thread: Ints, texts: Sequence[str]) -> None:
    name, kind, inputs, sequence = np.array([_label(tables, text) for text in texts], np.int64).reshape(-1, 4).T
    tables.host.add(start, end - start, thread=thread, name=name, kind=kind, inputs=inputs, sequence=sequence)


def _label(tables: Tables, text: str) -> tuple[int, int, int, int]:
    suffix = _TORCH_OP.search(text)
    if not suffix:
        return tables.names[text], HostKind.ANNOTATION, -1, -1
    name = text[: suffix.start()]
    sizes, sequence = _SIZES.search(text), _SEQUENCE.search(text)
    kind = HostKind.OP if "::" in name else HostKind.ANNOTATION
    inputs = tables.inputs[sizes[1].encode(), b"", b"", b""] if sizes else -1
    return tables.names[name], kind, inputs, int(sequence[1]) if sequence else -1
