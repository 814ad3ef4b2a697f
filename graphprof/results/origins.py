"""Where in the program GPU work, or a call on the host, comes from."""

from collections.abc import Sequence

from graphprof.common.bundle import bundle
from graphprof.trace.model import Ints, Mask
from graphprof.trace.op_inputs import OpInputs

NO_OP = "(no op)"
NO_MODULE = "(no module)"


@bundle
class Origins:
    """Parallel columns. Those that hold text are indexes into `text`, and every column has -1 for "not known"."""

    text: Sequence[str]  # begins with Trace.names, so a code of the trace means the same here
    distinct_inputs: Sequence[OpInputs]
    op_row: Ints  # the innermost op's row of Trace.host; -1 for a name that was stored when a graph was captured
    op: Ints  # the innermost op, such as aten::addmm
    outer_op: Ints  # the outermost op, which is the one that the program called, such as aten::linear
    shapes: Ints  # of the innermost op's inputs
    inputs: Ints  # the same inputs with their types and values, an index into `distinct_inputs`
    module: Ints  # the nn.Modules and annotations around it, outermost first, joined by "/"
    line: Ints  # the user's own code, as "train.py:41 (step)"
    backward: Mask  # `module` and `line` are those of the forward op that this one is the gradient of

    def __len__(self) -> int:
        return len(self.op)

    def name(self, code: int) -> str | None:
        """The text of a code from any of the columns."""
        return self.text[code] if code >= 0 else None
