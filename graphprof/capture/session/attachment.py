"""The handles of graphprof.attach(), and what is installed while any of them is attached."""

import os

from graphprof.capture.graphs.recorder import GraphRecorder
from graphprof.capture.profiler import owner
from graphprof.capture.session.attached import AttachedCycles
from graphprof.capture.session.cycle import Settings


class Attachment:
    """What `graphprof.attach()` returns. Leaving its `with` block detaches."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def detach(self) -> None:
        """Put everything back, unless another handle is still attached. Calling it again does nothing."""
        with owner.exclusive():
            if self in _attachments:
                _attachments.remove(self)
                _update()

    def __enter__(self) -> "Attachment":
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        state = "attached" if self in _attachments else "detached"
        return f"<graphprof.Attachment, {state}: graphs {'on' if self._settings.graphs else 'off'} while profiling>"


_attachments: list[Attachment] = []  # the latest one's settings apply
_cycles: AttachedCycles | None = None
_graph_recorder: GraphRecorder | None = None


def attach(settings: Settings) -> Attachment:
    attachment = Attachment(settings)
    with owner.exclusive():
        _attachments.append(attachment)
        _update()
    return attachment


def covers_running_profiler() -> bool:
    return _cycles is not None and _cycles.run is not None


def _update() -> None:
    """Install what the attached handles need, and remove what they do not."""
    global _cycles, _graph_recorder
    if not _attachments:
        cycles, _cycles = _cycles, None
        if cycles is not None:
            cycles.remove()
    elif _cycles is None:
        _cycles = AttachedCycles(_attachments[-1]._settings)
        _cycles.install()
    else:
        _cycles.settings = _attachments[-1]._settings
    names_graphs = any(attachment._settings.graphs for attachment in _attachments)
    if names_graphs and _graph_recorder is None:
        _graph_recorder = GraphRecorder()
        _graph_recorder.install()
    elif not names_graphs and _graph_recorder is not None:
        recorder, _graph_recorder = _graph_recorder, None
        recorder.remove()


def _after_fork() -> None:
    if _cycles is not None:
        _cycles.forget_parents_run()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
