"""Says what a file is when it is not a readable trace, and how to make one of it."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from graphprof.trace.files.source import unpacked_name


class _Kind(NamedTuple):
    content: bytes  # a pattern for the start of the file
    suffixes: tuple[str, ...]  # tried only if no pattern fits
    message: str  # {file}, {sqlite}, {json} and {report} are paths, quoted for a shell


_NEVER = rb"(?!)"
_EXPORT = "nsys export --type sqlite --output {sqlite} "

_KINDS = (
    _Kind(
        rb"NVIDIA Tegra Profiler Report",
        (".nsys-rep", ".qdrep"),
        "an Nsight Systems report. Convert it: " + _EXPORT + "{file}",
    ),
    _Kind(
        _NEVER,
        (".qdstrm",),
        "an unfinished Nsight Systems recording. Convert it: QdstrmImporter -i {file} -o {report} && "
        + _EXPORT
        + "{report}",
    ),
    _Kind(
        rb"\x0a\x051\.0\.\d\x10",
        (".paddle_trace.pb",),
        "a Paddle profile in protobuf. Save JSON instead: on_trace_ready=paddle.profiler.export_chrome_tracing(FOLDER)",
    ),
    _Kind(
        _NEVER,
        (".pftrace", ".perfetto-trace", ".perfetto"),
        "a Perfetto trace. Use the profiler's own JSON, or convert it: traceconv json {file} {json}",
    ),
    _Kind(_NEVER, (".xplane.pb",), "named as an XLA profile, but its start is damaged. Copy it again"),
    _Kind(rb"NVR\0", (".ncu-rep",), "an Nsight Compute report, which has no timeline. Record with `nsys profile`"),
    _Kind(
        rb"PAR1|ARROW1|\x89HDF",
        (),
        "a Parquet, Arrow or HDF5 file. From Nsight Systems, use: nsys export --type sqlite REPORT.nsys-rep",
    ),
    _Kind(rb"PK\x03\x04", (), "a zip archive. Unpack it: unzip {file}"),
    _Kind(rb".{257}ustar", (), "a tar archive. Unpack it: tar xf {file}"),
    _Kind(rb"\xfd7zXZ\0", (), "compressed with xz. Unpack it: xz -dc {file} > {json}"),
    _Kind(rb"BZh\d", (), "compressed with bzip2. Unpack it: bzip2 -dc {file} > {json}"),
    _Kind(rb"version https://git-lfs", (), "a Git LFS pointer. Fetch the file itself: git lfs pull"),
    _Kind(rb"\s*<", (), "an HTML or XML page, not a trace. If you downloaded it, the link may need a login"),
    _Kind(rb'\s*\{\s*"schema_version"', (), "a saved report, not a trace. Give the trace that it was made from"),
    _Kind(
        rb'\s*\{\s*"schema"\s*:.*"nodes"',
        (),
        "a PyTorch execution trace, which has no times. Use the file from export_chrome_trace()",
    ),
    _Kind(
        rb"(?:[^{\[\n][^\n]*)?\b(?:clocks\.(?:current\.)?(?:sm|gr)|pclk|sm_mhz)",
        (),
        "a clock log, not a trace. Give it after a trace, with --telemetry",
    ),
)


def explain(path: str, head: bytes) -> str | None:
    """The cause of refusal for a file that starts with `head`, if it is of a known kind."""
    kind = next((kind for kind in _KINDS if re.match(kind.content, head, re.DOTALL)), None)
    kind = kind or next((kind for kind in _KINDS if unpacked_name(path).endswith(kind.suffixes)), None)
    if kind is None:
        return None
    file = f"./{path}" if path.startswith("-") else path
    stem = file.removesuffix(Path(file).suffix).removesuffix(".json")
    stem += ".converted" if file in (f"{stem}.json", f"{stem}.sqlite") else ""
    paths = {"file": file, "sqlite": f"{stem}.sqlite", "json": f"{stem}.json", "report": f"{stem}.nsys-rep"}
    return "it is " + kind.message.format_map({key: shlex.quote(value) for key, value in paths.items()})
