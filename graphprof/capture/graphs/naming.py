"""Pairs a graph's nodes with the calls that added them. Calls name no kernel, so only order and count tie the two."""

import sys
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from graphprof.capture.graphs.events import Events
from graphprof.capture.graphs.history import History
from graphprof.capture.graphs.nodes import Nodes
from graphprof.common.origin import Origin

NOT_RECORDED = "another profiler was running, which did not record the ops and calls of the whole capture"


class Unnamed(Exception):
    """The argument says why."""


@dataclass(frozen=True)
class Context:
    """What must be asked of torch during the capture, since no profile holds it."""

    labels: dict[int, str] = field(default_factory=dict)  # from torch's `mark_kernels`, by the place of the node
    # torch.compile captures a forward graph inside an autograd function, and its backward graph inside that function's
    # backward. Both begin before the profile does, so only their sequence number ties the two graphs together.
    sequence: int = -1
    in_backward: bool = False

    @classmethod
    def now(cls, torch: Any, nodes: Nodes) -> "Context":
        node = torch._C._current_autograd_node()
        sequence = torch.autograd._get_sequence_nr() - 1 if node is None else node._sequence_nr()
        return cls(_torch_labels(nodes), sequence, in_backward=node is not None)


def sources(nodes: Nodes, number: int, context: Context, events: Events, history: History) -> list[Origin]:
    """The origin of each node."""
    calls = events.calls(number)
    if calls is None:
        raise Unnamed(NOT_RECORDED)
    events.note_forward_ops(number)
    found = [Origin()] * len(nodes.work)
    for kind, moments in calls.items():
        places = [place for place, work in enumerate(nodes.work) if work.kind == kind]
        if len(places) == len(moments):
            for place, moment in zip(places, moments, strict=True):
                found[place] = events.source(moment)
        elif kind == "kernel":
            raise Unnamed(f"the profile of its capture has {len(moments)} launch calls for {len(places)} kernels")
    if not context.in_backward:
        history.note_forward_capture(context.sequence, events.place_of_capture(number))
    elif forward := history.forward_captures.get(context.sequence):
        found = [replace(each, backward=bool(each.op), **forward._asdict()) for each in found]
    for place, label in context.labels.items():
        found[place] = replace(found[place], module="/".join(filter(None, (label, found[place].module))))
    return found


def _torch_labels(nodes: Nodes) -> dict[int, str]:
    """torch's labels of the nodes. It keeps them under these ids only until the capture has ended."""
    module = sys.modules.get("torch.cuda._graph_annotations")
    annotations = module.get_kernel_annotations() if module else {}
    labels = (("/".join(map(_label, annotations.get(tools_id, ())))) for tools_id in nodes.tools_ids)
    return {place: label for place, label in enumerate(labels) if label}


def _label(annotation: Any) -> str:
    if not isinstance(annotation, dict):
        return str(annotation)
    name = annotation.get("name") or annotation.get("str")
    return str(name) if name else ", ".join(f"{key}={value}" for key, value in annotation.items())
