"""`%load_ext graphprof`, which adds the `%%graphprof` cell magic."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from graphprof._errors import GraphprofError
from graphprof.analysis.report import Report
from graphprof.api.session import session


@magics_class
class GraphprofMagics(Magics):
    @magic_arguments()
    @argument("-o", "--output", default="graphprof_traces", metavar="FOLDER", help="where the trace is saved")
    @argument("--graphs", action="store_true", help="leave graph replay on, to learn how long the cell really takes")
    @argument("--record-shapes", action="store_true", help="record each op's input shapes")
    @argument("--with-stack", action="store_true", help="record Python frames")
    @cell_magic
    def graphprof(self, line: str, cell: str) -> Report:
        """Profile the cell with CUDA graph replay off, and show the report. Afterwards it is in `_`."""
        options = vars(parse_argstring(self.graphprof, line))
        options["output"] = options["output"].strip("'\"")  # IPython's parser keeps the quotes
        source = self.shell.transform_cell(cell)
        code = self.shell.compile(source, self.shell.compile.cache(source), "exec")
        with session(**options) as recording:
            exec(code, self.shell.user_global_ns, self.shell.user_ns)
        try:
            return recording.report
        except GraphprofError as error:
            raise UsageError(str(error)) from None


def load_ipython_extension(ipython: Any) -> None:
    ipython.register_magics(GraphprofMagics)
