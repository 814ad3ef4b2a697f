"""A GPU's streams: each kernel and copy with the op, launch call and rate behind it."""

import numpy as np

from graphprof.results.busy import KERNEL_CLASSES, shapes_text, without_instances
from graphprof.results.comparison import ComparisonEvidence
from graphprof.results.evidence import Evidence
from graphprof.results.origins import NO_OP
from graphprof.trace.model import HostKind, Ints, Mask, Trace, WorkKind, WorkRole
from graphprof.views.text import short_name
from graphprof.views.timeline.rows import side_by_side
from graphprof.views.timeline.scene import Label, Labels, Lane, Row, known

MAX_STREAMS = 8  # more would push the clock off the screen; the quietest share a lane
MAX_ROWS = 4  # of overlapping work in one lane
STACK_FRAMES = 3  # the innermost ones say where an op was called
RATE_SCALE = 1000  # rates are stored as whole thousandths
MAX_RATE = 1e9  # far above any real one; it keeps a damaged trace's rates within an integer

_BACKWARD = " (backward)"
_CAPTURED_SOURCE = "Source (for an operator such as +, the function's first line)"
_CLASS_TITLES = list(KERNEL_CLASSES.values())


def gives_first_lines(trace: Trace) -> bool:
    """Frames that torch records as events have the line on which their function begins. Old stacks had the call's."""
    return bool((trace.host.kind == HostKind.PYTHON).any())


class Streams:
    """`compared` gives the ops of a graphed trace, which has none of its own, and puts a lane of them over each stream.

    With `linked`, each slice keeps its launch time and its rate, which about doubles the bytes that it takes.
    """

    def __init__(
        self, evidence: Evidence, device: int, labels: Labels, compared: ComparisonEvidence | None, *, linked: bool
    ) -> None:
        self._evidence, self._labels, self._compared, self._linked = evidence, labels, compared, linked
        self._work, self._rates = evidence.trace.work, evidence.devices[device].rates
        self._rows = np.flatnonzero(self._work.device == device)
        self._source = "Source (the function's first line)" if gives_first_lines(evidence.trace) else "Source"
        eager_has_frames = compared and compared.eager and gives_first_lines(compared.eager.trace)
        self._stack = "Stack (each function's first line)" if eager_has_frames else "Stack"

    def lanes(self) -> list[Lane]:
        work, rows = self._work, self._rows
        extra = self._launches() | self._stored_rates() if self._linked else {}
        every = Row(work.start[rows], work.end[rows], self._work_labels(), extra=extra)
        lanes = []
        for title, members in self._members().items():
            if self._compared and len(ops := self._compared_ops(self._compared, rows[members])):
                lanes.append(Lane(f"{title} ops", "slices", side_by_side(ops, MAX_ROWS)))
            lanes.append(Lane(title, "work", side_by_side(every[members], MAX_ROWS)))
        return lanes

    def _members(self) -> dict[str, Ints]:
        """By lane title, indexes into this device's rows."""
        work, rows = self._work, self._rows
        streams, stream_of = np.unique(work.stream[rows], return_inverse=True)
        busiest = np.argsort(-np.bincount(stream_of, work.end[rows] - work.start[rows]), kind="stable")
        alone = busiest if len(streams) <= MAX_STREAMS else busiest[: MAX_STREAMS - 1]
        members: dict[str, Ints] = {
            f"Stream {streams[index]}": np.flatnonzero(stream_of == index) for index in np.sort(alone)
        }
        if len(alone) < len(streams):
            members[f"{len(streams) - len(alone):,} more streams"] = np.flatnonzero(~np.isin(stream_of, alone))
        return members

    def _work_labels(self) -> Ints:
        work, rows, origins = self._work, self._rows, self._evidence.origins
        basic = [work.name, work.kind, work.role, origins.op]
        fine: list[Ints | Mask] = [origins.outer_op, origins.shapes, origins.module, origins.line, origins.backward]
        if self._compared:
            basic.append(self._compared.origin)
        return self._labels.of_rows(
            [self._rates.kernel_class, *(column[rows] for column in basic)],
            [column[rows] for column in fine],
            self._work_label,
        )

    def _work_label(self, index: int, in_full: bool) -> Label:
        row, kernel_class = self._rows[index], self._rates.kernel_class[index]
        work, name = self._work, self._evidence.trace.names[self._work.name[row]]
        style = "copy" if work.kind[row] == WorkKind.COPY else "kernel"
        facts = self._own_facts(row, in_full)
        if self._compared and self._compared.origin[row] >= 0:
            facts = self._compared_facts(self._compared, self._compared.origin[row])
        op, shapes, module = (facts.get(title) for title in ("Op", "Shapes", "Module"))
        facts["Class"] = _CLASS_TITLES[kernel_class] if kernel_class >= 0 else None
        aliases = (op and shapes and f"{op} {shapes}", module and without_instances(module.removesuffix(_BACKWARD)))
        return Label(
            short_name(name),
            "exposed_comm" if work.role[row] == WorkRole.COLLECTIVE else style,
            name,
            caption=op or "",
            facts=known(facts),
            aliases=tuple(filter(None, aliases)),
        )

    def _own_facts(self, row: int, in_full: bool) -> dict[str, str | None]:
        origins = self._evidence.origins
        op, outer_op, module = (origins.name(column[row]) for column in (origins.op, origins.outer_op, origins.module))
        if not in_full:
            return {"Op": op}
        named_at_capture = op and origins.op_row[row] < 0
        return {
            "Op": op,
            "Inside": None if outer_op == op else outer_op,
            "Shapes": shapes_text(origins.distinct_inputs[origins.inputs[row]]) if origins.shapes[row] >= 0 else None,
            "Module": module and module + _BACKWARD * bool(origins.backward[row]),
            _CAPTURED_SOURCE if named_at_capture else self._source: origins.name(origins.line[row]),
        }

    def _launches(self) -> dict[str, Ints]:
        """Stored columns cannot be negative. So `thread` is one more than the launch call's, with 0 for no call, and
        the time from the call to the work is in `early`, or in `late` where the two clocks disagree."""
        calls, call = self._evidence.trace.calls, self._evidence.launch_call[self._rows]
        if not (found := call >= 0).any():
            return {}
        lead = np.where(found, self._work.start[self._rows] - calls.start[call], 0)
        return {"thread": np.where(found, calls.thread[call] + 1, 0), "early": lead.clip(0), "late": (-lead).clip(0)}

    def _stored_rates(self) -> dict[str, Ints]:
        """0 stands for a rate that is not known. `flops` and `bandwidth` are shares of the peak."""
        work, rows, rates = self._work, self._rows, self._rates
        copied = work.size[rows] / np.maximum(work.end[rows] - work.start[rows], 1)  # bytes per ns are GB/s
        columns = {
            "tflops": rates.tflops,
            "gbps": np.where(work.kind[rows] == WorkKind.COPY, copied, rates.gb_per_s),
            "flops": rates.flops_share,
            "bandwidth": rates.bandwidth_share,
        }
        usable = {name: np.where(np.isfinite(column), column, 0).clip(0, MAX_RATE) for name, column in columns.items()}
        return {name: np.ceil(column * RATE_SCALE).astype(np.int64) for name, column in usable.items() if column.any()}

    def _compared_ops(self, compared: ComparisonEvidence, rows: Ints) -> Row:
        rows = rows[compared.origin[rows] >= 0]

        def label(index: int, _: bool) -> Label:
            number, inferred = compared.origin[rows[index]], bool(compared.inferred[rows[index]])
            facts = self._compared_facts(compared, number) | {"Op": None}
            return Label(compared.origins[number].op, "origin", inferred=inferred, facts=known(facts))

        codes = self._labels.of_rows([compared.origin[rows], compared.inferred[rows]], [], label)
        return Row(self._work.start[rows], self._work.end[rows], codes)

    def _compared_facts(self, compared: ComparisonEvidence, number: int) -> dict[str, str | None]:
        origin = compared.origins[number]
        return {
            "Op": None if origin.op == NO_OP else origin.op,
            "Shapes": origin.shapes,
            "Module": origin.module,
            self._stack: " > ".join(origin.stack[-STACK_FRAMES:]),
        }
