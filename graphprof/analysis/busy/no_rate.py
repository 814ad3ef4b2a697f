"""Why an op has no rate."""

import re

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.busy.classes import CLASS
from graphprof.analysis.busy.kernels import Kernels
from graphprof.analysis.busy.workload import has_formula, tensors

_INDEXES = re.compile(r"index|embedding|gather|scatter|select|slice|nll_loss|sort|topk|unique|nonzero")


def why_no_rate(kernels: Kernels, row: int) -> str | None:
    """Why the op behind this row of the device's work has no rate. None for work with no op."""
    origins = kernels.origins
    if origins.op[row] == NONE:
        return None
    if kernels.kernel_class[row] == CLASS["collective"]:
        return "waits for other GPUs"
    op, inputs = (
        origins.text[origins.op[row]],
        origins.inputs[row] != NONE and origins.distinct_inputs[origins.inputs[row]],
    )
    if not inputs or not inputs.dtypes:
        return "no shapes or dtypes"
    if kernels.workload_of(row):
        return "empty, or its main kernel is missing"
    if _INDEXES.search(op) or kernels.kernel_class[row] == CLASS["index"]:
        return "depends on its indices"
    if "TensorList" in inputs.dtypes:
        return "lists have no dtype"
    if not tensors(inputs):
        return "no tensor input"
    return "arguments missing or not covered" if has_formula(op) else "no formula"
