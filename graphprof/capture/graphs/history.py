"""What the profile of one capture leaves for those of later captures."""

from collections import defaultdict
from typing import Any, NamedTuple

# Enough for the forward passes of a large model, which make_graphed_callables captures before any backward pass.
MAX_FORWARD_OPS = 50_000
MAX_FORWARD_CAPTURES = 1_000  # a compiled model has one for each graph break


class Place(NamedTuple):
    module: str | None = None
    stack: tuple[str, ...] = ()


class History:
    def __init__(self) -> None:
        self._module_numbers: dict[str, dict[int, int]] = defaultdict(dict)  # by class, then by address
        self._forward: dict[tuple[int, int], Place] = {}  # by thread and autograd's sequence number, oldest first
        # The last captures that ran inside an autograd function's forward, by that function's sequence number.
        self.forward_captures: dict[int, Place] = {}

    def module_name(self, module: Any) -> str:
        """A name such as Linear_3.

        torch counts anew in each profile, and so gives one name to layers with a graph each.
        """
        numbers = self._module_numbers[module.cls_name]
        return f"{module.cls_name}_{numbers.setdefault(module.self_ptr, len(numbers))}"

    def forget_modules(self) -> None:
        self._module_numbers.clear()

    def note_forward(self, thread: int, sequence: int, place: Place) -> None:
        self._forward[thread, sequence] = place
        if len(self._forward) > MAX_FORWARD_OPS:
            self._forward = dict(list(self._forward.items())[MAX_FORWARD_OPS // 2 :])

    def note_forward_capture(self, sequence: int, place: Place) -> None:
        self.forward_captures[sequence] = place
        if len(self.forward_captures) > MAX_FORWARD_CAPTURES:
            del self.forward_captures[next(iter(self.forward_captures))]

    def forward(self, thread: int, sequence: int) -> Place | None:
        return self._forward.get((thread, sequence))
