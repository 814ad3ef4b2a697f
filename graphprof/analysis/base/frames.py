"""Whose code a Python frame is, told from the text that torch's profiler gives it: `file.py(41): function`."""

import re
import sys
from enum import IntEnum

from graphprof.common.text import without_site_packages

_FRAME = re.compile(r"(.+)\((\d+)\): (.+)")
_STANDARD_LIBRARY = re.compile(r"/lib/python\d[\d.]*/", re.IGNORECASE)
# Files that Inductor and FX write, and frames with no file. A notebook's cell is the user's.
_GENERATED = re.compile(r"torchinductor_|torch_compile_cache/|^\w\w/c\w{51}\.py$|^<(?!ipython-input|stdin|cell)")

# What lies between a model and the GPU, or starts the program. A line in it tells a user nothing.
_PLUMBING = re.compile(
    "torch|functorch|triton|pybind11|graphprof|IPython|ipykernel|ipykernel_launcher|tornado|traitlets|_pytest|pytest|"
    "pluggy|debugpy|typing_extensions"
)
# torch cuts the site-packages folder off a frame's file, so installed code has to be known by its name.
_LIBRARIES = re.compile(
    "accelerate|aiter|apex|bitsandbytes|datasets|deepspeed|diffusers|einops|flash_attn|flashinfer|lightning|"
    "lightning_fabric|megatron|numpy|optimum|pandas|peft|PIL|pytorch_lightning|quadrants|ray|scipy|sgl_kernel|sglang|"
    "tensorrt_llm|timm|torch_geometric|torchao|torchaudio|torchmetrics|torchrec|torchvision|tqdm|transformer_engine|"
    "transformers|trl|vllm|xformers"
)
# The functions of torch's decorators and of its call path, which only pass a call on. Dynamo's are among them, since
# torch wraps its optimizers in one even where nothing is compiled.
_PASSES_ON = re.compile(r"_fn|inner|_?(\w+_)?wrapper|wrapped|decorate_\w+|_use_grad|(_wrapped)?_call_impl")


class Owner(IntEnum):
    """The higher, the more a frame says about the user's program."""

    PLUMBING = 0
    LIBRARY = 1
    USER = 2


def owner(frame: str) -> Owner:
    if not (parts := _FRAME.fullmatch(frame)) or _GENERATED.search(file := parts[1].replace("\\", "/")):
        return Owner.PLUMBING
    inside = without_site_packages(file)
    package = inside.split("/")[0].removesuffix(".py")
    if _PLUMBING.fullmatch(package) or "/graphprof/" in file:
        return Owner.PLUMBING
    if inside != file or _LIBRARIES.fullmatch(package):
        return Owner.LIBRARY
    return Owner.PLUMBING if package in sys.stdlib_module_names or _STANDARD_LIBRARY.search(file) else Owner.USER


def is_wrapper(frame: str) -> bool:
    parts = _FRAME.fullmatch(frame)
    return bool(parts and _PASSES_ON.fullmatch(parts[3])) and owner(frame) == Owner.PLUMBING


def source_line(frames: list[str]) -> str | None:
    """The most telling of these frames, which are innermost first, as "train.py:41 (step)".

    torch gives most frames the line on which their function begins, so the function is named too.
    """
    best = max(frames, key=owner, default="")
    parts = _FRAME.fullmatch(best)
    if not parts or owner(best) == Owner.PLUMBING:
        return None
    return f"{without_site_packages(parts[1])}:{parts[2]} ({parts[3]})"
