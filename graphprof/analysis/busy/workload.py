"""The arithmetic and the memory traffic that one call of an op needs, from the shapes of its inputs."""

import re
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from graphprof.trace.op_inputs import OpInputs

# torch's C++ spelling -> the name that users know, and bytes an element.
_DTYPES = {
    "double": ("float64", 8),
    "float": ("float32", 4),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "long int": ("int64", 8),
    "long": ("int64", 8),
    "int": ("int32", 4),
    "short int": ("int16", 2),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
}
_MAX_ELEMENTS = 2**48  # more than any GPU holds, so a larger shape is damage
# The backward pass of attention has five matrix products to the forward pass's two, as it computes the scores again.
_ATTENTION_BACKWARD = 2.5
_INDEX_BYTES = 8


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    element_bytes: int

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * self.element_bytes


class Workload(NamedTuple):
    kernel_class: str | None  # a call must have a kernel of this class to have done the work; None for any
    dtype: str
    flops: float = 0
    bytes: float = 0  # each input read once and each output written once
    sides: tuple[int, ...] = ()  # a matrix product's m, k and n


def workload(op: str, inputs: OpInputs) -> Workload | None:
    """None for an op with no formula here, or whose inputs are not what the formula expects."""
    formula = _formula(op)
    try:
        found = formula(tensors(inputs), inputs.values) if formula else None
    except (LookupError, ValueError, TypeError, ArithmeticError):
        return None
    return found if found and found.flops >= 0 and found.bytes >= 0 else None


def has_formula(op: str) -> bool:
    return _formula(op) is not None


def _formula(op: str) -> "_Formula | None":
    return next((formula for pattern, formula in _FORMULAS.items() if re.fullmatch(pattern, op)), None)


def tensors(inputs: OpInputs) -> dict[int, Tensor]:
    """An op's input tensors, by their place among the arguments.

    Scalars, and tensors with no dimension, are left out.
    """
    found = {}
    for place, (shape, dtype) in enumerate(zip(inputs.shapes, inputs.dtypes, strict=False)):
        known = _DTYPES.get(str(dtype)) or (("float8", 1) if "Float8" in str(dtype) else None)
        sizes = isinstance(shape, list) and shape and all(isinstance(size, int) and size >= 0 for size in shape)
        if known and sizes and prod(max(size, 1) for size in shape) < _MAX_ELEMENTS:
            found[place] = Tensor(tuple(shape), *known)
    return found


_Tensors = dict[int, Tensor]
_Formula = Callable[[_Tensors, list[Any]], Workload | None]


def _product(given: _Tensors, _: list[Any], first: int = 0, transposed: bool = False) -> Workload | None:
    left, right = given[first], given[first + 1]
    *batch, m, k = left.shape
    inner, n = (right.shape[::-1] if transposed else right.shape[-2:]) if len(right.shape) > 1 else (right.shape[0], 1)
    if inner != k:
        return None
    out = prod(batch) * m * n
    return Workload("gemm", left.dtype, 2 * out * k, left.bytes + right.bytes + out * left.element_bytes, (m, k, n))


def _convolution(given: _Tensors, values: list[Any], stride: int, padding: int, dilation: int) -> Workload:
    image, weight = given[0], given[1]
    places = image.shape[0]
    for axis, (size, taps) in enumerate(zip(image.shape[2:], weight.shape[2:], strict=True)):
        step, pad, spread = (values[place][axis % len(values[place])] for place in (stride, padding, dilation))
        places *= (size + 2 * pad - spread * (taps - 1) - 1) // step + 1
    written = places * weight.shape[0] * image.element_bytes
    return Workload("conv", image.dtype, 2.0 * places * weight.elements, float(image.bytes + weight.bytes + written))


def _each_element_meets_weights(given: _Tensors, _: list[Any], image: int = 0, weight: int = 1) -> Workload:
    """A transposed convolution, or a convolution's gradient: the shapes alone give the arithmetic."""
    return Workload("conv", given[image].dtype, 2 * given[image].elements * prod(given[weight].shape[1:]))


def _convolution_backward(given: _Tensors, values: list[Any]) -> Workload:
    transposed, wanted = values[7], values[10]
    one = _each_element_meets_weights(given, values, image=1 if transposed else 0, weight=2)
    gradients = bool(wanted[0]) + bool(wanted[1])
    return one._replace(flops=gradients * one.flops, bytes=gradients * sum(given[place].bytes for place in range(3)))


def _attention(
    given: _Tensors, values: list[Any], causal: int, length_axis: int, backward: bool = False, window: int | None = None
) -> Workload | None:
    first = 1 if backward else 0  # a backward op takes the gradient first
    query, key, value = (given[first + place] for place in range(3))
    queries, keys = query.shape[length_axis], key.shape[length_axis]
    windowed = window is not None and len(values) > window and values[window] not in (None, -1)
    # Packed sequences and sliding windows skip an unknown part of the scores, as does a mask that is not square.
    if len(query.shape) != 4 or windowed or values[causal] is None or (values[causal] and queries != keys):
        return None
    flops = 2 * prod(query.shape[:3]) * keys * (query.shape[3] + value.shape[3]) / (2 if values[causal] else 1)
    moved = 2 * query.bytes + key.bytes + value.bytes
    if backward:
        flops, moved = _ATTENTION_BACKWARD * flops, 2 * moved
    return Workload("attention", query.dtype, flops, moved)


def _pointwise(given: _Tensors, _: list[Any], operands: int = 3, out_bytes: int = 0) -> Workload | None:
    """A tensor after the operands is `out=`, which is written and not read."""
    read = [tensor for place, tensor in given.items() if place < operands]
    rank = max(len(tensor.shape) for tensor in read)
    elements = prod(map(max, zip(*((1,) * (rank - len(each.shape)) + each.shape for each in read), strict=True)))
    widest = max(read, key=lambda tensor: (("float" in tensor.dtype), tensor.element_bytes))
    moved = sum(tensor.bytes for tensor in read) + elements * (out_bytes or widest.element_bytes)
    return Workload(None, widest.dtype, bytes=float(moved))


def _passes(given: _Tensors, _: list[Any], passes: int) -> Workload:
    """The work of so many passes over the first input, or over tensors of its size."""
    return Workload(None, given[0].dtype, bytes=passes * given[0].bytes)


def _resized(image: Tensor, sizes: list[int], index_bytes: int = 0) -> Workload | None:
    """Reads an image, and writes one whose last dimensions have these sizes."""
    written = prod(map(int, (*image.shape[: -len(sizes)], *sizes)))
    moved = image.bytes + written * (image.element_bytes + index_bytes)
    return Workload(None, image.dtype, bytes=moved) if 0 <= written < _MAX_ELEMENTS else None


def _to_size(given: _Tensors, values: list[Any], size: int = 1, index_bytes: int = 0) -> Workload | None:
    return _resized(given[0], values[size], index_bytes)


def _pooling(given: _Tensors, values: list[Any], axes: int, is_max: bool) -> Workload | None:
    """A max pool also has a dilation, and writes the place of each maximum."""
    window, stride, padding = values[1], values[2] or values[1], values[3]
    dilation, round_up = (values[4], values[5]) if is_max else ([1], values[4])
    sizes = []
    for axis, size in enumerate(given[0].shape[-axes:]):
        taps, step, pad, spread = (each[axis % len(each)] for each in (window, stride, padding, dilation))
        sizes.append((size + 2 * pad - spread * (taps - 1) - 1 + bool(round_up) * (step - 1)) // step + 1)
    return _resized(given[0], sizes, _INDEX_BYTES * is_max)


def _dropout(given: _Tensors, _: list[Any]) -> Workload:
    """Dropout also writes a mask, of a byte an element."""
    return Workload(None, given[0].dtype, bytes=2 * given[0].bytes + given[0].elements)


def _each_argument_once(given: _Tensors, _: list[Any]) -> Workload:
    largest = max(given.values(), key=lambda tensor: tensor.bytes)
    return Workload(None, largest.dtype, bytes=sum(tensor.bytes for tensor in given.values()))


_UNARY = (
    "abs|neg|exp|expm1|log|log1p|sqrt|rsqrt|reciprocal|sin|cos|tanh|erf|sigmoid|relu|gelu|silu|mish|elu|leaky_relu|"
    "hardtanh|hardswish|hardsigmoid|softplus|threshold|round|floor|ceil|sign|sgn|nan_to_num|bitwise_not|"
    "clamp|clamp_min|clamp_max|log2|log10|exp2|tan|atan|erfinv|trunc|logit|triu|tril|flip|roll|cumsum|cumprod"
)
_BINARY = (
    "add|sub|rsub|mul|div|pow|maximum|minimum|remainder|masked_fill|bitwise_(and|or|xor)|"
    "floor_divide|fmod|atan2|xlogy|mse_loss|smooth_l1_loss|huber_loss|_prelu_kernel|"
    "(threshold|gelu|silu|mish|elu|tanh|sigmoid|logit|softplus|hard(tanh|swish|sigmoid)|leaky_relu|native_dropout)_backward"
)
_REDUCTIONS = "sum|nansum|mean|prod|a?max|a?min|aminmax|argmax|argmin|all|any|(var|std)(_mean)?|(linalg_vector_)?norm"
_NORMS = "native_(layer|group|batch)_norm|(cudnn|miopen)_batch_norm|_native_batch_norm_legit\\w*|_fused_rms_norm"
# The numbers are places among an op's arguments, as its schema in torch gives them.
_FORMULAS: dict[str, _Formula] = {
    "aten::(mm|bmm|mv|_scaled_mm|_int_mm)": _product,
    "aten::(addmm|baddbmm|addmv|_addmm_activation)_?": partial(_product, first=1),
    "aiter::gemm_a16w16|vllm::rocm_unquantized_gemm": partial(_product, transposed=True),
    "aten::cudnn_convolution": partial(_convolution, stride=3, padding=2, dilation=4),
    "aten::miopen_(depthwise_)?convolution": partial(_convolution, stride=4, padding=3, dilation=5),
    "aten::(cudnn|miopen)_convolution_relu": partial(_convolution, stride=3, padding=4, dilation=5),
    "aten::(_conv_depthwise2d|conv_depthwise3d)": partial(_convolution, stride=4, padding=5, dilation=6),
    "aten::(cudnn|miopen)_convolution_transpose": _each_element_meets_weights,
    "aten::cudnn_convolution_backward_input": partial(_each_element_meets_weights, image=1, weight=2),
    "aten::convolution_backward": _convolution_backward,
    "aten::_flash_attention_forward": partial(_attention, causal=8, length_axis=1, window=11),
    "aten::_flash_attention_backward": partial(_attention, causal=11, length_axis=1, backward=True, window=15),
    "aten::_efficient_attention_forward": partial(_attention, causal=9, length_axis=1),
    "aten::_efficient_attention_backward": partial(_attention, causal=14, length_axis=1, backward=True),
    "aten::_cudnn_attention_forward": partial(_attention, causal=10, length_axis=2),
    "aten::_scaled_dot_product_cudnn_attention": partial(_attention, causal=6, length_axis=2),
    "aten::(_scaled_dot_product)?_cudnn_attention_backward": partial(
        _attention, causal=14, length_axis=2, backward=True
    ),
    f"aten::({_UNARY})_?": partial(_pointwise, operands=1),
    f"aten::({_BINARY})_?": partial(_pointwise, operands=2),
    "aten::(where|addcmul|addcdiv|lerp|(mse|smooth_l1|huber)_loss_backward)_?": _pointwise,
    "aten::(eq|ne|lt|le|gt|ge|isnan|logical_(and|or|not))": partial(_pointwise, operands=2, out_bytes=1),
    "aten::(fill|zero|normal|uniform|bernoulli|random|exponential)_": partial(_passes, passes=1),
    f"aten::({_REDUCTIONS}|batch_norm_stats)": partial(_passes, passes=1),
    f"aten::(_(log_)?softmax|{_NORMS}|batch_norm_(elemt|backward_reduce))": partial(_passes, passes=2),
    f"aten::(_(log_)?softmax_backward_data|({_NORMS})_backward|batch_norm_backward_elemt)": partial(_passes, passes=3),
    "aten::native_dropout": _dropout,
    **{f"aten::avg_pool{axes}d": partial(_pooling, axes=axes, is_max=False) for axes in (2, 3)},
    **{f"aten::max_pool{axes}d_with_indices": partial(_pooling, axes=axes, is_max=True) for axes in (2, 3)},
    r"aten::(_adaptive_avg_pool|_?upsample_[a-z_]+)\dd(_aa)?": _to_size,
    r"aten::adaptive_max_pool\dd": partial(_to_size, index_bytes=_INDEX_BYTES),
    r"aten::_?upsample_\w+_backward": partial(_to_size, size=2),
    # One argument of these has the shape of their result, and stands for it.
    r"aten::(\w+_pool\dd(_with_indices)?|(reflection|replication)_pad\dd)_backward": _each_argument_once,
    "aten::copy_": _each_argument_once,
    # Inductor passes a kernel its outputs too. One that indexes touches only a part of an argument.
    "triton_(poi|red|per)_(?!.*(index|embedding|gather|scatter|slice|select|split|cat)).*": _each_argument_once,
}
