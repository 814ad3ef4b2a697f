"""Hints in the names that users and libraries choose. What an event is for certain is in its `role` column."""

import re
from collections.abc import Sequence

import numpy as np

from graphprof.trace.model import Ints, Mask

# A range that the user opened around a deliberate rest.
REST_LABEL = re.compile(r"sleep|cool|pause|\brest\b|\bidle\b", re.IGNORECASE)
# A conditional graph node needs a kernel that sets its condition, and frameworks name that kernel after its job.
LOOP_CONDITION = re.compile(
    r"do_?while|while_?(loop_?)?cond|(?<![a-z])(loop_?cond|set_?cond|conditional)", re.IGNORECASE
)
# Kernels whose speed is the clock's, unless they are starved of data.
COMPUTE_BOUND = re.compile(r"gemm|nvjet|xmma|^Cijk_|matmul|conv(?!ert)|spin_kernel", re.IGNORECASE)
WAITS_FOR_DEVICE = re.compile("Device|Ctx|Free")  # of the calls that block, those that wait for every stream
FREES = re.compile("Free")  # of the allocator's calls
# An op on tensors, such as aten::sort. The others wrap Python or are the framework's own machinery.
TENSOR_OP = re.compile(r"^[a-z_][a-z_0-9]*::[a-z_]\w*$")
# Ops that allocate a tensor, make views of it, or leave their work to other ops. Launching nothing does not show that
# their tensors are on the CPU.
NO_ARITHMETIC = re.compile(
    r"^aten::((new_)?empty\w*|resize|set|record_stream|lift_fresh|resolve_(conj|neg)|result_type|"
    r"(_unsafe_)?view\w*|as_strided|alias|narrow|slice|select|(unsafe_|tensor_)?(split\w*|chunk)|unbind|unfold|"
    r"t|m[TH]|numpy_T|transpose|swap(axes|dims)|move(dim|axis)|permute|diagonal|expand(_as)?|broadcast_(to|tensors)|"
    r"(un)?squeeze|detach|_?reshape(_as|_alias)?|flatten|unflatten\w*|matmul|linear|einsum)_?$"
)
BATCHED_PRODUCT = re.compile("aten::b(add)?b?mm")
# torch opens one around each collective, and its name is more exact than the kernel's.
COLLECTIVE_RANGE = re.compile("^nccl:")
GENERATED_CODE = re.compile("^## Call CompiledFxGraph")  # the range around Inductor's code, which only launches
# The steps of torch's optimizers that take capturable=True.
COUNTING_OPTIMIZER = re.compile(r"Optimizer\.step#(AdamW?|Adamax|Adadelta|[NR]Adam|RMSprop|Rprop|ASGD)\.step")
# What an embedding launches, with which a pass through a language model begins.
TOKEN_LOOKUP = re.compile(r"indexSelect|vectorized_gather|get_rows|(?<!rotary_)(?<!rope_)embedding", re.IGNORECASE)
# What torch.cuda._sleep launches, and so graphprof's probe.
SPIN_KERNEL = re.compile(r"spin_kernel")


def matching(names: Sequence[str], codes: Ints, pattern: re.Pattern[str], used: Ints | None = None) -> Mask:
    """Which rows of a name column match. Each name is searched once; `used` saves finding those that occur."""
    wanted = [code for code in (occurring(codes) if used is None else used).tolist() if pattern.search(names[code])]
    if not wanted:
        return np.zeros(len(codes), bool)
    matches = np.zeros(len(names), bool)
    matches[wanted] = True
    return matches.take(codes)


def occurring(codes: Ints) -> Ints:
    return np.flatnonzero(np.bincount(codes))


def first_of_each(codes: Ints) -> Ints:
    """The row at which each code first occurs, in the order of the codes."""
    first = np.full(int(codes.max(initial=-1)) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first[first < len(codes)]
