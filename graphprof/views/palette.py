"""What each colour means. The hues are Okabe and Ito's, which stay apart under the common colour blindnesses."""

from collections.abc import Mapping
from typing import NamedTuple


class Style(NamedTuple):
    title: str
    light: str
    dark: str


STYLES = {
    "kernel": Style("GPU work", "#0072b2", "#3d9be0"),
    "copy": Style("Copy or memset", "#1b2f6b", "#b4c6ff"),
    "exposed_comm": Style("Communication", "#c9bcf2", "#5b489e"),
    "graph_hidden": Style("Hidden graph work", "#3aa5e4", "#6cc4f5"),
    "cooldown": Style("Cooldown", "#009e73", "#22bd90"),
    "dataloader": Style("Idle: data loader", "#cc79a7", "#dc8fba"),
    "host": Style("Idle: host", "#e69f00", "#e6a822"),
    "profiler": Style("Idle: profiler", "#d9cc2e", "#f0e442"),
    "queued": Style("Idle: queued", "#7d8590", "#8b949e"),
    "unknown": Style("Idle: unknown", "#ccd1d8", "#464e58"),
    "throttle": Style("Throttled", "#d55e00", "#f57c2e"),
    "replay": Style("Graph replay", "#7a5cc6", "#a48bea"),
    "origin": Style("Op behind a kernel", "#7a5cc6", "#a48bea"),
    "op": Style("Host op", "#9aa8ba", "#5d6d82"),
    "call": Style("CUDA call", "#c4ad7c", "#85734d"),
    "line": Style("Measured", "#24292f", "#e6edf3"),
}

# What is inferred is drawn hatched. For the other styles it depends on the evidence.
ALWAYS_INFERRED = frozenset({"graph_hidden"})

# The finding kinds that have no colour of their own.
_FINDING_STYLES = {"graph_unattributed": "replay", "straggler": "throttle"}


def finding_style(kind: str) -> str:
    return kind if kind in STYLES else _FINDING_STYLES.get(kind, "unknown")


def by_style(parts: Mapping[str, float]) -> dict[str, float]:
    """The parts of a span under their styles' names, in the order that they are drawn."""
    shares = {**parts, "kernel": parts["compute"]}
    return {style: shares[style] for style in STYLES if style in shares}


def css() -> str:
    """A variable for each style, and a class that makes it the element's `--colour`."""
    light = "".join(f"--{name}:{style.light};" for name, style in STYLES.items())
    dark = "".join(f"--{name}:{style.dark};" for name, style in STYLES.items())
    classes = "".join(f".is-{name}{{--colour:var(--{name})}}" for name in STYLES)
    return f":root{{{light}}}:root[data-theme=dark]{{{dark}}}{classes}"
