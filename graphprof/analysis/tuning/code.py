"""The plan's code for the remedies that were kept, with comments that fit it to the step."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from graphprof.analysis.remedies import bf16, channels_last, compile, cuda_graph, fused_optimizer, no_sync, tf32


@dataclass(frozen=True)
class Particulars:
    device: str
    layout: str | None
    optimizers: tuple[str, ...]  # of torch.optim's classes, those that were fused
    forbids_tf32_convolutions: bool
    # These two hold text from the program, so they go only into comments.
    models: tuple[str, ...]
    outside_the_graph: tuple[str, ...]
    has_capturable_optimizer: bool


def code(names: Collection[str], step: Particulars) -> str:
    """The code of these remedies, in the order in which a program would have the lines."""
    return "\n\n".join(f"{_comment(f'{name}: {how}')}\n{lines}" for name, how, lines in _parts(step) if name in names)


def _parts(step: Particulars) -> Iterator[tuple[str, str, str]]:
    yield "tf32", "once, at the start", tf32.code_for(step.forbids_tf32_convolutions)
    yield "no_sync", "once, at the start. Also remove any validate_args=True", no_sync.VALIDATION[1]
    yield (
        "channels_last",
        "the model before its optimizer is made, and each batch",
        channels_last.code_for(str(step.layout)),
    )
    fused = "\n".join(map(fused_optimizer.code_for, dict.fromkeys(step.optimizers)))
    yield "fused_optimizer", "where the optimizer is made, in place of any foreach=True", fused
    yield "compile", f"once, for {', '.join(dict.fromkeys(step.models))}. Take the loss in too if you can", compile.CODE
    yield "bf16", "around the forward pass and the loss, not the backward pass", bf16.code_for(step.device, "bfloat16")
    how = "once. fixed_batch is a batch on the GPU"
    if step.outside_the_graph:
        how += f". Move out of step: {', '.join(step.outside_the_graph)}"
    if step.has_capturable_optimizer:
        how += ". Make the optimizer with capturable=True"
    yield "cuda_graph", f"{how}. A replay runs no Python, so a number that changes must be a tensor", cuda_graph.CODE


def _comment(text: str) -> str:
    """A sentence a line. No character of a name can end the comment."""
    safe = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
    return "\n".join(f"# {sentence}." for sentence in safe.split(". "))
