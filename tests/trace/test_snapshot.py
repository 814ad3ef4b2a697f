"""A snapshot is a pickle from anywhere."""

import gzip
import os
import pickle
import random

import pytest
from allocating import MIB, RECORDED, segment, snapshot

import graphprof
from graphprof.cli.main import main
from graphprof.common.errors import InputError
from graphprof.trace.files import limits
from graphprof.trace.read import read_trace


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("inside", [True, False])
def test_one_that_names_a_function_is_refused_and_does_not_run(tmp_path, capsys, protocol, inside):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": [Call()]} if inside else Call(), protocol))

    assert main(["analyze", str(path)]) == 2
    assert "snapshot.pickle: it is a pickle that names a class" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ((RECORDED / "full.pickle").read_bytes()[:2000], "cut off"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "not a memory snapshot"),  # a far slot of the memo
        (b"\x80\x02})" + b"\x85" * 10 + b"Ns.", "not a memory snapshot"),  # nested tuples as a key
        (pickle.dumps([1, 2]), "not a memory snapshot"),
        (pickle.dumps({"segments": []}), "held no GPU memory"),
        (pickle.dumps({"segments": [{"device": 0}]}), "it lacks 'blocks'"),
        (pickle.dumps({"segments": [segment(1, 1 << 50, 1 << 50)]}), "a size or a device that cannot be"),
        (pickle.dumps({"segments": [], "device_traces": [[{}] * 500] * 500}), "more entries than bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_one_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.pickle").write_bytes(content)

    with pytest.raises(InputError, match=cause):
        read_trace(tmp_path / "bad.pickle")


def test_an_oversized_one_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WHOLE_BYTES", 1000)

    with pytest.raises(InputError, match="smaller max_entries"):
        read_trace(RECORDED / "full.pickle")


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_history_that_begins_late_is_worked_back_from_the_segments(tmp_path, protocol):
    history = [
        {"action": "segment_alloc", "addr": 2 << 32, "size": 60 * MIB},
        {"action": "alloc", "addr": 2 << 32, "size": 60 * MIB - 100},
        {"action": "free_requested", "addr": 2 << 32, "size": 60 * MIB - 100},
        {"action": "free_completed", "addr": 2 << 32, "size": 60 * MIB - 100},
        {"action": "segment_free", "addr": 2 << 32, "size": 60 * MIB},
    ]
    path = snapshot(tmp_path, [segment(1 << 32, 100 * MIB, 30 * MIB)], history, protocol)

    [memory] = graphprof.analyze(path).traces[0].memory
    assert (memory.peak_bytes, memory.reserved_bytes) == (90 * MIB, 160 * MIB)


def test_a_folder_gives_its_snapshots_even_packed_and_no_other_pickle(tmp_path):
    (tmp_path / "one.pickle.gz").write_bytes(gzip.compress((RECORDED / "full.pickle").read_bytes()))
    (tmp_path / "vocabulary.pickle").write_bytes(pickle.dumps({"the": 1}))

    report = graphprof.analyze(tmp_path)
    assert ([trace.format for trace in report.traces], report.errors) == (["snapshot"], ())


def test_damage_gives_a_report_or_a_refusal(tmp_path):
    whole, chance, refused = (RECORDED / "fragmented.pickle").read_bytes(), random.Random(0), 0
    for _ in range(200):
        content = bytearray(whole)
        content[chance.randrange(len(content))] = chance.randrange(256)
        (tmp_path / "damaged.pickle").write_bytes(content)
        try:
            [memory, *_] = graphprof.analyze(tmp_path / "damaged.pickle").traces[0].memory
            assert sum(memory.at_peak_bytes.values()) == memory.peak_bytes
        except InputError:
            refused += 1
    assert 0 < refused < 200
