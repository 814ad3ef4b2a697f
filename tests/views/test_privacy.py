"""What is made for sharing holds no home folder, no host name and no metadata of the job's own."""

import base64
import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from program import Program
from recordings import load

import graphprof
from graphprof.cli.main import main
from graphprof.results.report import Failure, Report
from graphprof.views.html import page
from graphprof.views.markdown.parts import document
from graphprof.views.privacy import for_sharing, scrubbed


def all_text(html):
    """With the timelines' packed strings too."""
    packed = re.findall(r"H4sI[\w+/=]{100,}", html)
    assert packed
    return html + "".join(gzip.decompress(base64.b64decode(each)).decode("latin-1") for each in packed)


@pytest.fixture
def run(samples, tmp_path, monkeypatch):
    """A trace of two steps with a user's frames, in that user's home folder, and named after its host."""
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    text = gzip.decompress((samples / "slow-step.json.gz").read_bytes()).decode()
    assert "train.py(" in text
    path = tmp_path / "alice" / "traces" / "secretnode-7_4121.1790857026000000000.pt.trace.json"
    path.parent.mkdir(parents=True)
    path.write_text(text.replace("train.py(", "/mnt/nfs/home/alice/work/train.py("))
    return path


def test_markdown_and_the_page_lose_them_and_the_terminal_and_json_keep_them(run):
    run.with_name("othernode_rank1_77.1.pt.trace.json").write_text("not a trace")
    report = graphprof.analyze(run.parent)

    for shared in document(report, verbose=True), page(report), all_text(page(graphprof.analyze(run))):
        assert not re.search("alice|secretnode|othernode", shared)
        assert "train.py" in shared and "host1_4121" in shared.replace("\\", "")
    assert "secretnode" in "".join(str(report).split()) and report.to_dict()["traces"][0]["path"] == str(run)


def test_only_the_page_names_a_straggler_s_host_and_no_other(tmp_path):
    for rank, host in enumerate(["quicknode", "slownode", "quicknode"]):
        program = Program(distributedInfo={"rank": rank, "world_size": 3})
        for _ in range(20):
            program.kernel("gemm", 10_000 if rank == 1 else 8000)
            program.kernel("ncclDevKernel_AllReduce", 500 if rank == 1 else 2500)
            program.sync()
        program.save(tmp_path / f"{host}_{rank + 10}.1.pt.trace.json")
    report = graphprof.analyze(tmp_path)

    assert set(re.findall("quicknode|slownode", page(report))) == {"slownode"}
    assert not re.search("quicknode|slownode", document(report, verbose=True))


def test_a_diff_loses_them_too(run):
    diff = graphprof.diff(run, run)

    assert not re.search("alice|secretnode", document(diff, verbose=True) + all_text(page(diff)))


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("at /home/bob/a.py(3): f", "at ~/a.py(3): f"),
        ("(/Users/bob/a.py)", "(~/a.py)"),
        (r"C:\Users\Bob Smith\a.py", r"~\a.py"),
        ("/data/users/bob/x and /root/y", "~/x and ~/y"),
        ("runs/Jan01_10-00_gpu/gpu_12.34.pt.trace.json", "runs/Jan01_10-00_host1/host1_12.34.pt.trace.json"),
        ("gpu_12 is late; see gpu.csv", "host1_12 is late; see host1.csv"),
        ("n1.example.org_5.async_llm.6.pt.trace.json.gz", "host_5.async_llm.6.pt.trace.json.gz"),
        ("profile/2026_01_01_10_00_00/tpu-a.xplane.pb", "profile/2026_01_01_10_00_00/host.xplane.pb"),
        *[(text, text) for text in ("the gpu waits", "rank_3.17.pt.trace.json", "model/users/embed", "/rooted/a.py")],
    ],
)
def test_what_is_replaced(text, shared):
    with for_sharing(Report(traces=(), errors=(Failure("gpu_12.34.pt.trace.json", ""),)), name_stragglers=False):
        assert scrubbed(text) == shared == scrubbed(shared)
    assert scrubbed(text) == text


@given(st.from_regex(r"[q-z]{4}[a-z0-9-]{0,6}", fullmatch=True), st.sampled_from(["", "_rank3"]), st.integers(1, 10**6))
def test_any_host_goes(host, rank, pid):
    path = f"/home/{host}/logs/{host}/{host}{rank}_{pid}.1.pt.trace.json.gz"
    with for_sharing(Report(traces=(), errors=(Failure(path, ""),)), name_stragglers=False):
        assert host not in scrubbed(f"{path}: {host}{rank}_{pid} failed")


@pytest.mark.parametrize("sample", ["slow-step", "jax-default", "paddle-cpu"])
@pytest.mark.slow
def test_an_export_keeps_only_the_metadata_that_is_read(samples, tmp_path, sample):
    trace = load(samples / f"{sample}.json.gz")
    secrets = {"command": "train --token hf_secret", "traceName": "/hf_secret/t.json"}
    trace |= secrets | {"metadata": {**trace.get("metadata", {}), **secrets}}
    (source := tmp_path / "source.json").write_text(json.dumps(trace))
    export = tmp_path / "export.json"

    assert main(["export", str(source), "-o", str(export)]) == 0
    assert "hf_secret" not in export.read_text()
    before, after = (graphprof.analyze(path).traces[0] for path in (source, export))
    assert (after.format, after.headline, after.session) == (before.format, before.headline, before.session)
