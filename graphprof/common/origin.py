"""Where in the program a kernel, or a node of a graph, comes from."""

import msgspec


class Origin(msgspec.Struct, frozen=True, omit_defaults=True, rename={"op": "name", "outer_op": "outer"}):
    """Where a kernel comes from.

    Session records store it, so a released field is never renamed or given another meaning.
    """

    op: str = ""  # the innermost op around the launch call
    outer_op: str = ""  # the outermost op, which is the one that the program called
    backward: bool = False  # `module` and `stack` are those of the forward op that this op is the gradient of
    # The op's inputs, like these args of a trace, and empty where they were not recorded.
    shapes: str | None = None  # "Input Dims", as JSON text
    dtypes: tuple[str, ...] = ()  # "Input type"
    values: tuple[str, ...] = ()  # "Concrete Inputs"
    strides: str = ""  # "Input Strides", as JSON text
    module: str | None = None  # the enclosing modules and record_function labels, joined by "/"
    stack: tuple[str, ...] = ()  # Python frames, outermost first; torch's own may be left out
