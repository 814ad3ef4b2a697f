import functools
import gzip
import json
import random
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trace_files import codes, contents, host, kernel, read_bytes, rows, steps, text

import graphprof
from graphprof import InputError
from graphprof.common.zstd import zstd
from graphprof.trace.files import limits

BLOCKS = (61, 1000, 1 << 20)
BROKEN_TEXT = {
    b'say "hi"': 'say "hi"',
    b'odd " quote': 'odd " quote',
    b'{"mode": "fast", "kind": "f16"}(3): go': '{"mode": "fast", "kind": "f16"}(3): go',
    b'make("ops")\n(1): <module>': 'make("ops")\n(1): <module>',
    b"D:\\users\\new\\train.py": "D:\\users\\new\\train.py",
    b"C:\\dir\\": "C:\\dir\\",
    b"caf\xe9 \xff": "caf\ufffd \ufffd",
    b"\x1b[2J\x00\t": "\x1b[2J\x00\t",
    b"half \\ud83d pair": "half ? pair",
    b'\\u00e9 and "quotes"': 'é and "quotes"',
    b'}, {"ph": "X", "cat": "kernel"}, {': '}, {"ph": "X", "cat": "kernel"}, {',
    b'list["a"]': 'list["a"]',
}


def marked(count=80):
    """Every event has a place for damage in its name, and at the start, middle and end of its args."""
    events = steps(count)
    for event in events:
        event["name"] = "NAME"
        event["args"] = {"first": "FIRST", **event["args"], "list": ["ITEM", "x"], "last": "LAST"}
    return events


@pytest.mark.slow
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("broken", BROKEN_TEXT)
def test_a_broken_name_on_every_event_is_repaired(tmp_path, broken, indent):
    expected = contents(read_bytes(tmp_path, text([event | {"name": BROKEN_TEXT[broken]} for event in steps(80)])))
    for block in BLOCKS:
        trace = read_bytes(tmp_path, text(marked(), indent).replace(b"NAME", broken), block)
        assert contents(trace) == expected
        assert [notice.message.split(";")[0] for notice in trace.warnings] == [
            "Repaired the invalid JSON of 240 events"
        ]


@pytest.mark.parametrize("place", [b"FIRST", b"ITEM", b"LAST"])
@pytest.mark.parametrize("broken", [broken for broken in BROKEN_TEXT if b'"ph"' not in broken])
def test_broken_text_in_args_loses_nothing(tmp_path, broken, place):
    clean = text(marked(8))
    expected = contents(read_bytes(tmp_path, clean))
    for block in BLOCKS:
        assert contents(read_bytes(tmp_path, clean.replace(place, broken), block)) == expected


@pytest.mark.parametrize("place", [b'"FIRST"', b'"ITEM"', b'"LAST"'])
@pytest.mark.parametrize(
    "value", [b"inf", b"-nan", b"NaN", b"", b"1,", b"0x7f", b"None", b"007", b"1.", b"[1,2,]", b"two words"]
)
def test_a_broken_value_loses_nothing(tmp_path, value, place):
    clean = text(marked(8))
    expected = contents(read_bytes(tmp_path, clean))
    for block in BLOCKS:
        trace = read_bytes(tmp_path, clean.replace(place, value), block)
        assert (contents(trace), codes(trace)) == (expected, ["repaired_events"])


@pytest.mark.parametrize("field", ["ph", "name", "pid", "tid", "device", "stream", "correlation", "grid", "args"])
@pytest.mark.parametrize("value", [b"", b"inf", b"null", b"[]", b"true", b'"a"b"', b'"\xff"', b"1e999", b"9" * 30])
def test_a_kernel_survives_damage_to_any_field_but_its_times(tmp_path, field, value):
    events = steps(3)
    (events[5] if field in events[5] else events[5]["args"])[field] = "BROKEN"
    trace = read_bytes(tmp_path, text(events).replace(b'"BROKEN"', value))
    assert trace.work.start.tolist() == [1_000_000, 1_100_000, 1_200_000]
    assert trace.work.device.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("sound", "broken"),
    [
        (b'"NAME"', b'"NAME'),
        (b'"NAME",', b'"NAME"'),
        (b"}}, {", b"}} {"),
        (b"}}, {", b"}},, {"),
        (b"}}, {", b"}, {"),
        (b"}}, {", b"}}}, {"),
        (b"}}, {", b"}}], {"),
        (b"}}, {", b"}}, WARNING: a log line\n{"),
        (b"}}, {", b"}}, null, {"),
    ],
)
def test_broken_structure_keeps_every_kernel(tmp_path, sound, broken):
    clean = text(marked(8), None)
    expected = [row | {"name": None} for row in rows(read_bytes(tmp_path, clean), "work")]
    for block in BLOCKS:
        trace = read_bytes(tmp_path, clean.replace(sound, broken), block)
        assert [row | {"name": None} for row in rows(trace, "work")] == expected


def test_an_event_beyond_repair_is_counted(tmp_path):
    trace = read_bytes(tmp_path, text(steps(3), None).replace(b'"ts": 1100, "dur": 10, "args": {', b"\0" * 30))
    assert trace.work.start.tolist() == [1_000_000, 1_200_000]
    assert trace.warnings[0].message.startswith("Dropped 1 event or more, in ")
    assert trace.holes == ((1_090_000, 1_180_000),)


@pytest.mark.parametrize("block", [bytes(3000), random.Random(0).randbytes(3000)], ids=["zeros", "noise"])
@pytest.mark.slow
def test_an_overwritten_block_is_a_drop_wherever_it_falls(tmp_path, block):
    content = text(steps(30), None)
    sound = {(row["start"], row["end"]) for row in rows(read_bytes(tmp_path, content), "work")}
    for start in range(2000, 2450, 3):
        trace = read_bytes(tmp_path, content[:start] + block + content[start + len(block) :])
        kept = {(row["start"], row["end"]) for row in rows(trace, "work")}
        assert (kept < sound, "dropped_events" in codes(trace), len(trace.holes)) == (True, True, 1), start


@pytest.mark.parametrize("category", [b'""', b"null", b"", b'"ker\xffel"'])
def test_gpu_work_whose_category_is_lost_is_told_by_its_args(tmp_path, category):
    trace = read_bytes(tmp_path, text(steps(3), None).replace(b'"kernel"', category, 1))
    assert (len(trace.work), codes(trace)[-1]) == (3, "repaired_categories")


def test_broken_metadata_keeps_the_other_keys(tmp_path):
    content = text(steps(2), path="BAD", distributedInfo={"backend": "BAD", "rank": 5}, baseTimeNanoseconds=9)
    trace = read_bytes(tmp_path, content.replace(b"BAD", b'C:\\a "b"').replace(b'"trace"', b'["queued "stream": 7"]'))
    assert (trace.rank, trace.base_time_ns, trace.device_names) == (5, 9, {0: "Test GPU"})
    assert codes(trace) == ["repaired_metadata"]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.slow
def test_every_cut_keeps_the_whole_events_before_it(tmp_path, indent):
    content = text([kernel(1000), kernel(1100)], indent)
    decoder, ends = json.JSONDecoder(), []
    for _ in range(2):
        ends.append(
            decoder.raw_decode(content.decode(), content.index(b"{", (ends or [content.index(b"Events")])[-1]))[1]
        )
    for cut in range(len(content)):
        if cut < ends[0]:
            with pytest.raises(InputError, match=r"cut off|empty"):
                read_bytes(tmp_path, content[:cut])
        else:
            trace = read_bytes(tmp_path, content[:cut])
            assert (len(trace.work), codes(trace)) == (1 + (cut >= ends[1]), ["truncated"]), cut


class TestGzip:
    def test_a_cut_stream_gives_all_that_it_holds(self, tmp_path):
        packed = gzip.compress(text(steps(300)))
        for cut in range(len(packed) // 3, len(packed) - 30, len(packed) // 7):
            held = read_bytes(tmp_path, zlib.decompressobj(31).decompress(packed[:cut]))
            trace = read_bytes(tmp_path, packed[:cut], 900)
            assert (len(trace.work), codes(trace)) == (len(held.work), ["truncated"])

    def test_a_wrong_checksum_keeps_every_event(self, tmp_path):
        packed = gzip.compress(text(steps(300)))
        trace = read_bytes(tmp_path, packed[:-8] + b"\1\2\3\4" + packed[-4:])
        assert (len(trace.work), codes(trace)) == (300, ["damaged_gzip"])

    def test_corruption_keeps_what_came_before(self, tmp_path):
        content, packer = text(steps(300)), zlib.compressobj(wbits=31)
        half = packer.compress(content[: len(content) // 2]) + packer.flush(zlib.Z_FULL_FLUSH)
        trace = read_bytes(tmp_path, half + b"\xff" * 99)
        assert (len(trace.work), codes(trace)) == (150, ["truncated"])

    def test_members_after_a_corrupt_one_are_read(self, tmp_path):
        content = text(steps(300))
        third = len(content) // 3
        first, second, last = map(gzip.compress, (content[:third], content[third:-third], content[-third:]))
        trace = read_bytes(tmp_path, first + second[:10] + b"\xff" * 50 + last, 700)
        assert 198 <= len(trace.work) <= 201
        assert codes(trace)[0] == "damaged_gzip"

    def test_padding_and_double_packing(self, tmp_path):
        trace = read_bytes(tmp_path, gzip.compress(gzip.compress(text(steps(3))) + bytes(512)))
        assert (len(trace.work), trace.warnings) == (3, ())


class TestZstd:
    CONTENT = text(steps(900))

    @pytest.mark.parametrize("block", [700, 1 << 21])
    @pytest.mark.parametrize(
        "pack",
        [
            zstd.compress,
            lambda data: b"".join(zstd.compress(data[at : at + 5000]) for at in range(0, len(data), 5000)),
            lambda data: b"\x50\x2a\x4d\x18\4\0\0\0size" + zstd.compress(data),
            lambda data: gzip.compress(zstd.compress(data)),
            lambda data: streamed(data, {zstd.CompressionParameter.window_log: 30}),
        ],
        ids=["one frame", "many frames", "pzstd", "gzipped again", "long window"],
    )
    def test_it_reads_as_the_plain_file_does(self, tmp_path, pack, block):
        trace = read_bytes(tmp_path, pack(self.CONTENT), block)
        assert (contents(trace), trace.warnings) == (contents(read_bytes(tmp_path, self.CONTENT)), ())

    def test_a_cut_stream_gives_all_that_it_holds(self, tmp_path):
        packed = zstd.compress(self.CONTENT)
        held = read_bytes(tmp_path, zstd.ZstdDecompressor().decompress(packed[:-50]))
        trace = read_bytes(tmp_path, packed[:-50])
        assert (len(trace.work), codes(trace)) == (len(held.work), ["truncated"])
        assert "its zstd stream is cut off" in trace.warnings[0].message
        with pytest.raises(InputError, match=r"trace\.json: its zstd stream is cut off"):
            read_bytes(tmp_path, packed[:50])

    def test_corruption_keeps_what_came_before(self, tmp_path):
        trace = read_bytes(tmp_path, zstd.compress(self.CONTENT[: len(self.CONTENT) // 2]) + b"\xff" * 99)
        assert (len(trace.work), codes(trace)) == (450, ["truncated"])
        assert "its zstd stream is corrupt" in trace.warnings[0].message


def streamed(data, options):
    packer = zstd.ZstdCompressor(options=options)
    return packer.compress(data) + packer.flush()


def test_a_second_trace_in_the_file_is_reported(tmp_path):
    trace = read_bytes(tmp_path, gzip.compress(text(steps(2))) + gzip.compress(text(steps(5))))
    assert (len(trace.work), codes(trace)) == (2, ["second_trace"])


NOW = 7_000_000_000_000


@pytest.mark.parametrize(
    ("ts", "dur", "code"),
    [
        (0, 0, "unusable_times"),
        (NOW, -5, "unusable_times"),
        (NOW, None, "unusable_times"),
        ("soon", 5, "unusable_times"),
        (NOW, 18446744073709552, "unusable_times"),
        (NOW, float("inf"), "unusable_times"),
        (0, 5, "impossible_times"),
        (0, NOW, "impossible_times"),
        (NOW, 3e6, "impossible_times"),
        (NOW + 9000, 3600e6, "impossible_times"),
        (NOW * 100, 5, "impossible_times"),
    ],
)
def test_a_time_that_cannot_be_true_is_left_out(tmp_path, ts, dur, code):
    events = [event | {"ts": event["ts"] + NOW} for event in steps(3)]
    trace = read_bytes(tmp_path, text([*events, kernel(1) | {"ts": ts, "dur": dur}]))
    assert (len(trace.work), codes(trace)[-1]) == (3, code)
    assert "1 GPU event " in trace.warnings[-1].message


def test_long_kernels_and_long_pauses_are_believed(tmp_path):
    hour = 3600 * 10**6
    events = [
        *steps(50),
        kernel(9000, hour),
        host(9001, hour, "cudaDeviceSynchronize", "cuda_runtime"),
        kernel(5 * hour),
    ]
    trace = read_bytes(tmp_path, text(events))
    assert (len(trace.work), trace.warnings) == (52, ())


def test_a_last_kernel_that_no_one_waited_for_is_believed_unless_it_outlasts_the_recording(tmp_path):
    events = [*steps(3), kernel(9000, 3e6)]
    assert codes(read_bytes(tmp_path, text(events))) == []
    assert codes(read_bytes(tmp_path, text([*events, host(900, 9000, cat="Trace")]))) == ["impossible_times"]


class TestLimits:
    @pytest.mark.parametrize("place", [b'"FIRST"', b'"trace"', b'"Test GPU"'])
    @pytest.mark.parametrize("depth", [limits.MAX_DEPTH + 1, 100_000])
    def test_nesting(self, tmp_path, place, depth):
        content = text(marked(2))
        assert len(read_bytes(tmp_path, content.replace(place, b"[" * 490 + b"]" * 490)).work) == 2
        with pytest.raises(InputError, match="nests more than 500 levels"):
            read_bytes(tmp_path, content.replace(place, b"[" * depth + b"]" * depth))

    @pytest.mark.slow
    @pytest.mark.parametrize("start", [b'{"a": "', b'{"traceEvents": [{"name": "', b'{"traceEvents": [', b"[{}]"])
    @pytest.mark.parametrize("filler", [b" ", b"x", b"}"])
    def test_endless_text_is_refused_in_bounded_memory(self, tmp_path, monkeypatch, start, filler):
        monkeypatch.setattr(limits, "MAX_EVENT_BYTES", 1 << 20)
        packed = gzip.compress(start) + gzip.compress(filler * (1 << 20)) * 100
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match="over the limit of 1 MB"):
                read_bytes(tmp_path, packed)
            assert tracemalloc.get_traced_memory()[1] < 8 << 20
        finally:
            tracemalloc.stop()

    def test_a_large_event_is_read(self, tmp_path):
        events = [kernel(5, name="k" * (3 << 20)), kernel(50, shapes=[{"a": 1}] * 20_000), kernel(99)]
        trace = read_bytes(tmp_path, text(events, None), 4096)
        assert (len(trace.work), trace.warnings) == (3, ())

    @pytest.mark.slow
    @pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
    def test_a_bomb_is_refused(self, tmp_path, monkeypatch, pack):
        monkeypatch.setattr(limits, "RATIO_FREE_BYTES", 1 << 20)
        with pytest.raises(InputError, match="over 200 times its size"):
            read_bytes(tmp_path, pack(b"[") + pack(b"{}," * (1 << 20)) * 100)

    @pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress])
    def test_unpacked_size(self, tmp_path, monkeypatch, pack):
        monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10_000)
        with pytest.raises(InputError, match="the limit; record fewer steps"):
            read_bytes(tmp_path, pack(text(steps(99))))


SOUND = text(steps(12))
JUNK = st.one_of(st.binary(max_size=6), st.text('{}[]",:\\-e90 \n', max_size=6).map(str.encode))
EDITS = st.lists(st.tuples(st.integers(0, len(SOUND)), st.integers(0, 40), JUNK), min_size=1, max_size=6)


def edited(content, edits):
    for place, length, junk in edits:
        content = content[:place] + junk + content[place + length :]
    return content


def outcome(folder, content, block):
    try:
        trace = read_bytes(folder, content, block)
    except InputError as error:
        return error.cause
    return contents(trace), trace.warnings


@pytest.mark.slow
@settings(max_examples=300)
@given(edits=EDITS, block=st.integers(1, 2000))
def test_corruption_reads_the_same_at_any_block_size(tmp_path_factory, edits, block):
    folder, content = tmp_path_factory.getbasetemp(), edited(SOUND, edits)
    assert outcome(folder, content, block) == outcome(folder, content, 1 << 20)


@settings(max_examples=300)
@given(place=st.integers(SOUND.index(b'"ph"'), len(SOUND)), length=st.integers(0, 40), junk=JUNK)
@pytest.mark.slow
def test_one_fault_costs_at_most_one_kernel(tmp_path_factory, place, length, junk):
    trace = read_bytes(tmp_path_factory.getbasetemp(), edited(SOUND, [(place, length, junk)]))
    assert len(set(trace.work.start.tolist()) & set(range(1_000_000, 2_200_000, 100_000))) >= 11


@pytest.mark.slow
@settings(max_examples=200)
@given(
    edits=EDITS,
    pack=st.sampled_from([bytes, functools.partial(gzip.compress, mtime=0), zstd.compress]),
    cut=st.none() | st.integers(0, len(SOUND)),
)
def test_any_corruption_gives_a_report_that_adds_up_or_a_refusal(tmp_path_factory, edits, pack, cut):
    path = tmp_path_factory.getbasetemp() / "corrupt.json"
    path.write_bytes(edited(pack(SOUND), edits)[:cut])
    try:
        report = graphprof.analyze(path).to_dict()
    except InputError as error:
        assert str(error).startswith(f"{path}: ")
        return
    for device in report["traces"][0]["devices"]:
        assert device["busy_ns"] + sum(device["gap_ns"].values()) == device["end_ns"] - device["start_ns"]
