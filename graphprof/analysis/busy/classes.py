"""What kind of work a kernel does, told from its name, and failing that from its op."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.names import occurring
from graphprof.analysis.base.nest import NONE
from graphprof.results.busy import KERNEL_CLASSES, RETURN_TYPE
from graphprof.trace.model import Ints

CLASS = {key: place for place, key in enumerate(KERNEL_CLASSES)}

# The first match in the lower-cased name wins. Collectives are not here: the readers tell them.
_BY_KERNEL = (
    # Inductor names a kernel after all the ops near it, so only the prefix says what it does.
    ("elementwise", r"^triton_(poi|for)_"),
    ("reduction", r"^triton_(red|per|spl)_"),
    # ATen's generic kernels. Their template arguments would match rows further down.
    ("index", r"index_elementwise|scatter_gather"),
    ("elementwise", r"elementwise|multi_tensor_apply|catarray"),
    # cuDNN, MIOpen, XLA
    ("transpose", r"n(cd?hw|d?hwc)to|tensortransform|addpadding|batched_transpose|transpose_(nchw|cnhw|nhwc)"),
    ("transpose", r"^(input|loop|wrapped)_transpose"),
    # FlashAttention, xFormers, cuDNN, FlashInfer, vLLM, TensorRT-LLM, AOTriton, Composable Kernel, AITER
    ("attention", r"flash_?(fwd|bwd|attn|attention|mla)|fmha|sdpa|attention|attn|(?<![a-z])(mha|mla|xqa)(?![a-z])"),
    ("attention", r"(prefill|decode)with\w*kvcache|mergestate|cudnn::fusion::|^bwd_(kernel_d|preprocess)"),
    # cuDNN, CUTLASS, MIOpen, ATen. Many of these say "gemm" too.
    ("conv", r"conv(?!er)|fprop|dgrad|wgrad|[sh]\d*cudnn|winograd|im[23]?d?2col|col2im|vol2col|igemm_(fwd|bwd|wrw)"),
    ("conv", r"cudnn::(cnn|gemm)::|scalepackedtensor|^miopensp3"),
    # cuBLAS, CUTLASS, Tensile (rocBLAS, hipBLASLt), Triton, ggml, quantised and mixture-of-experts kernels
    ("gemm", r"gemm|gemv|nvjet|xmma|cublas|cijk_|matmul|mul_mat|splitk|marlin|machete|fused_moe|fmoe|^dot_kernel"),
    ("gemm", r"^triton_(tem_|mm|bmm)|^bmm_|(?<![a-z])(scaled|grouped)_mm|^epilogue::impl|wvspltk"),
    ("elementwise", r"rotary|(?<![a-z])rope"),
    (
        "reduction",
        r"norm|(?<![a-z])bn_|soft_?max|reduc|moments|welford|gammabeta|_loss|cross_?entropy|(?<!permute_)pool",
    ),
    ("reduction", r"scan|cumsum|argm(ax|in)|computeinternalgradients|fusedparams"),
    ("index", r"index|indices|embedding|gather|scatter|sort|topk|radix|unique|select|permute|jagged|bucketize"),
    ("index", r"[gs]et_rows|kv_?cache|reshape_and_cache|histogram|compute_grad_weight|sum_and_scatter|moe_align"),
    ("transpose", r"transpose"),
    ("elementwise", r"act_and_mul|[gsr][ei]lu|swiglu|dropout|quant|cast|convert|co?py|fill|memset|upsample|adam"),
    ("elementwise", r"unary|binary|pointwise|tri[lu]|(?<![a-z])(add|mul|scale|pad)(?![a-z])|^(loop|wrapped)_|tensorop"),
    ("elementwise", r"_to_float"),
)
# An op's own name counts for its unclassed kernels, and for the matrix products inside a convolution or attention.
_BY_OP = (
    ("conv", r"^aten::\w*conv(?!er)"),
    ("attention", r"^(?!triton_|aten::_native_multi_head).*(attention|attn)"),
    ("gemm", r"^aten::(_\w+_|add|b|badd|addb)?m[mv]$|gemm"),
)
# Template arguments and parameters name types, such as `index_t`, that say nothing of the work.
_ARGUMENTS = re.compile(r"(?<=\w)[<(].*")


def _match(table: Sequence[tuple[str, str]], name: str) -> int:
    name = name.lower()
    return CLASS[next((key for key, pattern in table if re.search(pattern, name)), "other")]


def class_of_name(name: str) -> int:
    """A kernel's class, by its function's name.

    A name as bare as `cutlass::Kernel` needs its template arguments too.
    """
    found = _match(_BY_KERNEL, _ARGUMENTS.sub("", RETURN_TYPE.sub("", name)))
    return found if found != CLASS["other"] or "<" not in name else _match(_BY_KERNEL, name.partition(">(")[0])


def classify(device: Device, op: Ints, text: Sequence[str]) -> Ints:
    """The class of each row of the device's work. `op` holds codes into `text`."""
    found = _per_name(device.work.name, text, class_of_name)
    of_op = _per_name(op, text, partial(_match, _BY_OP))
    inherits = (found == CLASS["other"]) | (found == CLASS["gemm"])
    found = np.where(inherits & (of_op != CLASS["other"]) & (op != NONE), of_op, found)
    found[device.collectives] = CLASS["collective"]
    found[~device.kernels] = NONE
    return found


def _per_name(codes: Ints, text: Sequence[str], judge: Callable[[str], int]) -> Ints:
    """A small number for each code, and NONE for NONE. Each name is judged once."""
    used = occurring(codes[codes != NONE])
    verdicts = np.full(len(text) + 1, NONE, np.int8)
    verdicts[used] = [judge(text[code]) for code in used.tolist()]
    return verdicts[codes]
