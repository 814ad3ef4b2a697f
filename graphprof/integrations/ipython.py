"""`%load_ext graphprof`, which adds the `%%graphprof` cell magic."""

import argparse
import ast
import contextlib
import inspect
import os
import shlex
import tempfile
from collections.abc import Iterator
from types import CodeType
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.display import display

from graphprof.api.session import Session, session
from graphprof.common.errors import GraphprofError
from graphprof.results.report import Report


class _Parser(argparse.ArgumentParser):
    """Not IPython's own parser, which writes its help in reStructuredText."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}")


_PARSER = _Parser(
    "%%graphprof",
    description="Profile the cell with CUDA graph replay off, and show the report. It is then in `_`.",
    add_help=False,
)
_PARSER.add_argument("-h", "--help", action="store_true", help="show this text, and run nothing")
_PARSER.add_argument("-o", "--output", default="graphprof_traces", metavar="FOLDER", help="where the trace is saved")
_PARSER.add_argument("--graphs", action="store_true", help="leave replay on, to learn how long the cell really takes")
_PARSER.add_argument("--record-shapes", action="store_true", help="record each op's input shapes")
_PARSER.add_argument("--with-stack", action="store_true", help="record Python frames")

_MAGIC_CALL = "get_ipython().run_cell_magic('graphprof', "  # what IPython turns the cell into
_STDERR = 2


def load_ipython_extension(ipython: Any) -> None:
    def graphprof(line: str, cell: str) -> Any:
        options = _options(line)
        if options.pop("help"):
            print(_PARSER.format_help(), end="")
            return None
        profiled = _Cell(ipython, cell, session(**options))
        return profiled.run_async() if _awaits(ipython, cell) else profiled.run()

    def prepare(lines: list[str]) -> list[str]:
        """Adds `await` where the cell needs it: IPython awaits a cell's code, but not what a magic returns."""
        if len(lines) != 1 or not lines[0].startswith(_MAGIC_CALL):
            return lines
        line, cell = ast.literal_eval("(" + lines[0].removeprefix(_MAGIC_CALL))
        if {"-h", "--help"} & set(line.split()):  # IPython refuses a cell magic with no body, so it gets one
            return [f"{_MAGIC_CALL}'--help', 'pass')\n"]
        # A syntax error is raised here, before anything runs, since only then does IPython show it without our frames.
        source = _source(ipython, cell)
        _compiled(ipython, source, ipython.compile.cache(source, ipython.execution_count))
        return ["await " + lines[0]] if _awaits(ipython, cell) else lines

    graphprof.__doc__ = _PARSER.format_help()
    ipython.register_magic_function(graphprof, "cell")
    ipython.input_transformers_post.append(prepare)


def _options(line: str) -> dict[str, Any]:
    try:
        return vars(_PARSER.parse_args(shlex.split(line, comments=True)))
    except ValueError as error:
        _PARSER.error(str(error))


def _source(ipython: Any, cell: str) -> str:
    """The cell as plain Python. A comment stands for the magic's own line, so that line numbers stay right."""
    try:
        return "# %%graphprof\n" + ipython.transform_cell(cell)
    except SyntaxError as error:  # from the tokenizer
        error.lineno = error.lineno and error.lineno + 1
        raise


def _compiled(ipython: Any, source: str, filename: str) -> list[CodeType]:
    """The statements, and apart from them a last expression, whose value is wanted."""
    compiler = ipython.compile
    tree = ipython.transform_ast(compiler.ast_parse(source, filename))
    parts = [(tree, "exec")]
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        parts.append((ast.Expression(tree.body.pop().value), "eval"))
    with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if ipython.autoawait else 0):
        return [compiler(part, filename, mode) for part, mode in parts]


def _awaits(ipython: Any, cell: str) -> bool:
    return ipython.should_run_async(cell, transformed_cell=ipython.transform_cell(cell))


class _Cell:
    """Runs a cell as IPython would, but inside a session."""

    def __init__(self, ipython: Any, text: str, recording: Session) -> None:
        self._ipython, self._recording = ipython, recording
        source = _source(ipython, text)
        self._filename = ipython.compile.cache(source, ipython.displayhook.prompt_count)
        self._blocks = _compiled(ipython, source, self._filename)
        self._quiet = ipython.displayhook.semicolon_at_end_of_expression(source)

    def run(self) -> Report:
        value = None
        with self._own_traceback(), self._recorded():
            for block in self._blocks:
                value = eval(block, self._ipython.user_global_ns, self._ipython.user_ns)
        return self._finish(value)

    async def run_async(self) -> Report:
        value = None
        with self._own_traceback(), self._recorded():
            for block in self._blocks:
                value = eval(block, self._ipython.user_global_ns, self._ipython.user_ns)
                if block.co_flags & inspect.CO_COROUTINE:
                    value = await value
        return self._finish(value)

    def _finish(self, value: object) -> Report:
        """The value is shown only now, because printing a tensor copies it from the GPU, which the trace would hold."""
        if value is not None and not self._quiet:
            display(value)
        try:
            return self._recording.report
        except GraphprofError as error:
            raise UsageError(str(error)) from None

    @contextlib.contextmanager
    def _recorded(self) -> Iterator[None]:
        with _without_usdt_lines():
            self._recording.__enter__()
        try:
            yield
        finally:
            with _without_usdt_lines():
                self._recording.__exit__(None, None, None)

    @contextlib.contextmanager
    def _own_traceback(self) -> Iterator[None]:
        """Has IPython show an error from the cell's own frame on, through its `_render_traceback_` hook."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != self._filename:
                frames = frames.tb_next
            if frames and not hasattr(error, "_render_traceback_"):
                text = self._ipython.InteractiveTB.structured_traceback(type(error), error, frames, tb_offset=0)
                vars(error)["_render_traceback_"] = text.copy
            raise


@contextlib.contextmanager
def _without_usdt_lines() -> Iterator[None]:
    """torch's profiler logs its start and stop to stderr from C++, which a notebook shows in red. The rest is kept."""
    with tempfile.TemporaryFile() as held:
        stderr = os.dup(_STDERR)
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            held.seek(0)
            with open(stderr, "wb") as original:
                original.writelines(line for line in held if not line.startswith((b"USDT:", b"STAGE:")))
