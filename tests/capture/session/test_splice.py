import gzip
import json
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphprof import GraphprofError
from graphprof.capture.session.sampler import ClockSample
from graphprof.capture.session.splice import splice
from graphprof.common.record import COUNTER_CATEGORY, COUNTERS, SessionRecord

BASE_NS = 1_790_857_026_000_000_000
FULL = {"sm_mhz": 1980, "power_w": 699.5, "power_limit_w": 700.0, "temperature_c": 61, "reasons": 4}


def spliced(raw, samples=()):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as source:
        source.write(raw)
        source.flush()
        splice(source, Path(folder, "out"), SessionRecord(version="9"), samples)
        return gzip.decompress(Path(folder, "out").read_bytes())


@given(
    layout=st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}]),
    base_at=st.sampled_from(["before", "after", "nowhere"]),
    names=st.lists(st.text() | st.just('"traceEvents": [ "baseTimeNanoseconds": 5'), max_size=3),
    metadata=st.sampled_from([1, '{"traceEvents": [', {"traceEvents": [{"a": "}"}]}]),
    offsets=st.lists(st.integers(0, 7_889_238 * 10**9), max_size=3),
    metrics=st.sets(st.sampled_from(sorted(FULL)), min_size=1),
)
def test_only_the_record_and_exactly_timed_counters_are_added(layout, base_at, names, metadata, offsets, metrics):
    base = {"baseTimeNanoseconds": BASE_NS}
    original = {
        "user": metadata,
        **(base if base_at == "before" else {}),
        "traceEvents": [{"ph": "X", "name": name} for name in names],
        **(base if base_at == "after" else {}),
    }
    samples = [ClockSample(BASE_NS + offset, 3, {metric: FULL[metric] for metric in metrics}) for offset in offsets]
    trace = json.loads(spliced(b"\n " + json.dumps(original, **layout).encode(), samples), parse_float=Decimal)
    assert trace.pop("graphprof")["version"] == "9"
    counters = [event for event in trace["traceEvents"] if event.get("cat") == COUNTER_CATEGORY]
    assert {**trace, "traceEvents": trace["traceEvents"][len(counters) :]} == original
    origin = original.get("baseTimeNanoseconds", 0)
    assert sorted((origin + e["ts"] * 1000, e["pid"], COUNTERS[e["name"]], e["args"]["value"]) for e in counters) == (
        sorted((s.unix_ns, s.device, metric, value) for s in samples for metric, value in s.values.items())
    )


def test_a_real_trace_is_copied_byte_for_byte(samples, monkeypatch):
    monkeypatch.setattr("graphprof.capture.session.splice.CHUNK_BYTES", 4099)
    raw = gzip.decompress((samples / "gemm-cooldown.json.gz").read_bytes())
    head, events = raw.split(b'"traceEvents": [')
    result = spliced(raw, [ClockSample(BASE_NS + 1_001, 0, FULL)])
    assert result.endswith(events) and head.split(b"{", 1)[1] in result
    assert [event["ts"] for event in json.loads(result)["traceEvents"][:5]] == [1.001] * 5


@pytest.mark.parametrize("metadata", [b'"fine"', b'"a lone " quote {"', b"{{{"])
def test_invalid_json_is_carried_over_untouched(metadata):
    events = b'{"name": "a "quoted" \xff name"}]}'
    raw = b'{"user": %s,\n"baseTimeNanoseconds": 1000,\n"traceEvents": [%s' % (metadata, events)
    assert spliced(raw, [ClockSample(3_500, 0, {"sm_mhz": 5})]).endswith(
        b'"ts": 2.500, "args": {"value": 5}},' + events
    )


def test_something_else_is_refused():
    with pytest.raises(GraphprofError, match="not a Chrome trace"):
        spliced(b'{"events": []}')
