"""Times every command and public function on a small and a large input. Needs Linux, and exits 1 on a missed target.

    python benchmarks/interfaces.py
    python benchmarks/interfaces.py export diff --like training.json.gz

Each row runs in a fresh process. Its figure is the least CPU time of its runs, with start-up and children, over that of
a baseline that runs in the same rounds: `import numpy` for a small file, `analyze` for a large one, and for a row that
records a live program, that program without graphprof.
"""

import argparse
import inspect
import os
import platform
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import interface_inputs
from reading import MB, Cost, run

import graphprof
from graphprof.cli.main import SUBCOMMANDS


class Row(NamedTuple):
    name: str
    code: str  # `graphprof` and its arguments, or Python. Names in braces are those of interface_inputs.py
    target: float | None = None  # the most that the large input may take, over its baseline
    needs_gpu: bool = False


VIEW = """
import re, subprocess, sys, urllib.request
command = [sys.executable, "-m", "graphprof", "view", "--no-browser", "{trace}"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        address = re.search(r"http://\\S+", server.stdout.readline())[0]
        urllib.request.build_opener(urllib.request.ProxyHandler(dict())).open(address).read()
    finally:
        server.terminate()
"""
TENSORBOARD = """
from types import SimpleNamespace
from werkzeug.test import Client
from graphprof.integrations.tensorboard.plugin import Plugin
apps = Plugin(SimpleNamespace(logdir="{logdir}", flags=None)).get_plugin_apps()
assert Client(apps["/report"]).get("/?run=run").status_code == 200
"""
# With no GPU the command does all three runs, and then says that they prove nothing.
VERIFY = """
import subprocess, sys
command = [sys.executable, "-m", "graphprof", "verify", "--", sys.executable, "{program}"]
done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
assert done.returncode == 0 or "loaded a GPU driver" in done.stdout, done.stdout
"""
MAGIC = """
from IPython import InteractiveShell
shell = InteractiveShell.instance(user_ns=globals())
shell.run_line_magic("load_ext", "graphprof")
shell.run_cell_magic("graphprof", "-o {out}", "for _ in range(5): step()")._repr_mimebundle_()
for _ in range(15): step()
"""
WHOLE_RUN = """
with torch.profiler.profile(record_shapes=True) as profile: loop()
profile.export_chrome_trace("{out}/trace.json")
"""
DIFF = "import graphprof; result = graphprof.diff('{trace}', '{copy}')"
COMPARE = "import graphprof; result = graphprof.compare('{graphed}', '{eager}')"
REPORT = "import graphprof; graphprof.analyze('{trace}')"

NUMPY, ANALYZE = Row("import numpy", "import numpy"), Row("analyze", "graphprof analyze {trace}")
TWO_TRACES = 2.5  # a quarter more than analysing both
OF_FILES = [
    ANALYZE,
    Row("analyze -v", "graphprof analyze {trace} -v"),
    Row("analyze --json", "graphprof analyze {trace} --json"),
    Row("analyze --markdown", "graphprof analyze {trace} --markdown"),
    Row("analyze --html", "graphprof analyze {trace} --html {out}/page.html"),
    Row("analyze --what-if", "graphprof analyze {trace} --what-if bf16,compile --what-if cuda_graph"),
    Row("analyze --steps", "graphprof analyze {trace} --steps 1:"),
    Row("analyze, the plan of one long step", "graphprof analyze {long_step}"),
    Row("analyze, folder of ranks", "graphprof analyze {ranks}"),
    Row("analyze, memory trace", "graphprof analyze {memory}"),
    Row("analyze --html, memory trace", "graphprof analyze {memory} --html {out}/page.html"),
    Row("analyze, memory snapshot", "graphprof analyze {snapshot}"),
    Row("analyze --html, memory snapshot", "graphprof analyze {snapshot} --html {out}/page.html"),
    Row("analyze, watch folder", "graphprof analyze {watched}"),
    Row("analyze, saved report", "graphprof analyze {saved}"),
    Row("diff", "graphprof diff {trace} {copy}", TWO_TRACES),
    Row("diff --html", "graphprof diff {trace} {copy} --html {out}/page.html", TWO_TRACES),
    Row("compare", "graphprof compare {graphed} {eager}", TWO_TRACES),
    Row("compare -o .json.gz", "graphprof compare {graphed} {eager} -o {out}/named.json.gz"),
    # Reading the events again and packing them costs about one more analysis, and encoding every arg about three.
    Row("export .json.gz", "graphprof export {trace} -o {out}/export.json.gz", 2.5),
    Row("export .pftrace", "graphprof export {trace} -o {out}/export.pftrace", 5),
    Row("view, to the first page", VIEW),
    Row("TensorBoard's page", TENSORBOARD),
    Row("analyze().to_dict()", f"{REPORT}.to_dict()"),
    Row("analyze().to_pandas('events')", f"{REPORT}.to_pandas('events')"),
    Row("analyze() in a notebook", f"{REPORT}._repr_mimebundle_()"),
    Row("diff()", f"{DIFF}; print(result)"),
    Row("diff() in a notebook", f"{DIFF}; result._repr_mimebundle_()"),
    Row("compare()", f"{COMPARE}; print(result)"),
    Row("compare() in a notebook", f"{COMPARE}; result._repr_mimebundle_()"),
]

PROGRAM = "import runpy, graphprof; globals().update(runpy.run_path('{program}'))\n"
BARE = Row("the program alone", f"{PROGRAM}loop()")
OF_PROGRAMS = [
    Row("session()", f"{PROGRAM}with graphprof.session('{{out}}', steps=5) as s: loop(s.step)\nprint(s.report)"),
    Row("%%graphprof", PROGRAM + MAGIC),
    Row("attach()", f"{PROGRAM}with graphprof.attach(): profiled('{{out}}/trace.json')"),
    Row("torch.profiler, as attach()", f"{PROGRAM}profiled('{{out}}/trace.json')"),
    Row("watch()", f"{PROGRAM}with graphprof.watch('{{out}}') as w: loop(w.step)\nprint(w.report)"),
    Row("no_graphs()", f"{PROGRAM}with graphprof.no_graphs(): loop()"),
    Row("cooldown()", f"{PROGRAM}loop(lambda: graphprof.cooldown(0))"),
    Row("verify()", f"{PROGRAM}print(graphprof.verify(forward))"),
    Row("tune(), one remedy", f"{PROGRAM}print(graphprof.tune(step, remedies='fused_optimizer'))"),
    Row("run", "graphprof run -- {python} {program}"),
    Row("run --watch", "graphprof run --watch {out} -- {python} {program}"),
    Row("run --trace", "graphprof run --trace {out} -- {python} {program}"),
    Row("torch.profiler, as run --trace", PROGRAM + WHOLE_RUN),
    Row("run --trace --memory", "graphprof run --trace {out} --memory -- {python} {program}"),
    Row("verify, three runs", VERIFY),
    Row("doctor", "graphprof doctor"),
    Row("register()", f"{PROGRAM}graphprof.register(torch.cuda.CUDAGraph(), step); loop()", needs_gpu=True),
    Row("twin()", f"{PROGRAM}print(graphprof.twin(step, output='{{out}}'))", needs_gpu=True),
    Row("bench()", f"{PROGRAM}print(graphprof.bench(step))", needs_gpu=True),
    Row("bench_all()", f"{PROGRAM}print(graphprof.bench_all(dict(step=step, forward=forward)))", needs_gpu=True),
    Row("do_bench()", f"{PROGRAM}print(graphprof.do_bench(step))", needs_gpu=True),
]


def without_a_row() -> set[str]:
    functions = {f"{name}()" for name in graphprof.__all__ if inspect.isfunction(getattr(graphprof, name))}
    return (functions | set(SUBCOMMANDS)) - {re.split("[ ,.]", row.name)[0] for row in OF_FILES + OF_PROGRAMS}


def cost(row: Row, inputs: dict[str, str]) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        is_command = row.code.startswith("graphprof ")
        words = ["-m", *row.code.split()] if is_command else ["-c", row.code]
        return run([sys.executable, *(word.format(**inputs, out=out, python=sys.executable) for word in words)])


def table(rows: list[Row], baselines: tuple[Row, Row], inputs: list[dict[str, str]], rounds: int) -> list[Row]:
    """Prints the table, and returns the rows that miss their target."""
    columns = []
    for baseline, files in zip(baselines, inputs, strict=True):
        # In turns, so that a busy spell slows all alike. Every ratio rests on the baseline, so it runs twice a round.
        turns = [baseline, *(row for row in rows if row != baseline), baseline]
        runs = [(row, cost(row, files)) for _ in range(rounds) for row in turns]
        columns.append(dict(sorted(runs, key=lambda each: -each[1].cpu_seconds)))  # which keeps each row's least
    units = [column[baseline].cpu_seconds for column, baseline in zip(columns, baselines, strict=True)]
    print(f"| *Over* | *{baselines[0].name}, {units[0]:.2f} s* | *{baselines[1].name}, {units[1]:.2f} s* | | |")
    missed = []
    for row in rows:
        small, large = (column[row].cpu_seconds / unit for column, unit in zip(columns, units, strict=True))
        if row.target and large > row.target:
            missed.append(row)
        verdict = f"{row.target:g}, {'MISSED' if row in missed else 'met'}" if row.target else ""
        print(f"| {row.name} | {small:.1f} | {large:.1f} | {columns[1][row].peak_mb:,.0f} | {verdict} |", flush=True)
    return missed


def has_gpu() -> bool:
    return not subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the rows whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mb", type=int, default=300, help="the size of each large trace, unpacked")
    parser.add_argument("--like", type=Path, default=interface_inputs.TRACE, help="the gzipped trace to repeat")
    default_folder = Path(tempfile.gettempdir(), "graphprof-benchmark")
    parser.add_argument("--folder", type=Path, default=default_folder, help="keeps the generated inputs")
    args = parser.parse_args()
    files, programs = (
        [row for row in rows if any(word in row.name for word in args.words or [""])]
        for rows in (OF_FILES, OF_PROGRAMS)
    )
    if not files + programs:
        parser.error("no row's name holds any of these words")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package starts from compiled bytecode
    with ProcessPoolExecutor(1) as pool:  # a child's peak starts from its parent's memory, so this process stays small
        if missing := pool.submit(without_a_row).result():
            sys.exit(f"These have no row: {', '.join(sorted(missing))}")
        folder, like = args.folder.resolve(), args.like.resolve()
        inputs = [pool.submit(interface_inputs.made, folder, like, size).result() for size in (0, args.mb * MB)]
    skipped = [row for row in programs if row.needs_gpu] if programs and not has_gpu() else []
    programs = [row for row in programs if row not in skipped]

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Interface | Small | Large | Large, peak MB | Target |\n|---|--:|--:|--:|---|", flush=True)
    groups = (files, (NUMPY, ANALYZE)), (programs, (BARE, BARE))
    missed = [row for rows, baselines in groups if rows for row in table(rows, baselines, inputs, args.rounds)]
    if skipped:
        print(f"\nSkipped, as there is no GPU: {', '.join(row.name for row in skipped)}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
