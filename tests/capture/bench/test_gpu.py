import pytest

import graphprof

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

CYCLES = 1_000_000


def spin():
    torch.cuda._sleep(CYCLES)


@pytest.mark.parametrize("cold_l2", [False, True])
@pytest.mark.parametrize("mode", ["events", "graph", "cupti"])
def test_time_and_clock_multiply_to_the_cycles_of_a_spin_kernel(mode, cold_l2):
    timing = graphprof.bench(spin, mode, cold_l2=cold_l2)
    assert timing.steady and timing.mode == mode
    assert timing.median_ms * timing.clock_mhz * 1000 == pytest.approx(CYCLES, rel=0.03)


def test_cupti_leaves_out_the_gaps_that_events_count():
    def two_spins_with_a_wait():
        spin()
        graphprof.cooldown(0.002)
        spin()

    events, cupti = (graphprof.bench(two_spins_with_a_wait, mode, budget_s=0.2) for mode in ("events", "cupti"))
    assert cupti.median_ms * cupti.clock_mhz * 1000 == pytest.approx(2 * CYCLES, rel=0.03)
    assert events.median_ms > cupti.median_ms + 2
    assert "The host spends" in str(events)


def test_a_cold_cache_slows_a_kernel_whose_data_would_fit_in_it():
    x = torch.zeros(torch.cuda.get_device_properties(0).L2_cache_size // 16, device="cuda")
    warm, cold = (graphprof.bench(x.neg_, "cupti", cold_l2=cold).median_ms for cold in (False, True))
    assert cold > warm


def test_a_graph_too_long_for_the_burst_is_shortened_with_a_warning():
    with pytest.warns(graphprof.GraphprofWarning, match="calls_per_graph was lowered from 1,000 to"):
        timing = graphprof.bench(spin, "graph", calls_per_graph=1000)
    assert 1 < timing.calls_per_graph <= 5 / timing.median_ms
    assert graphprof.bench(spin, "graph", calls_per_graph=2).calls_per_graph == 2


def test_a_function_that_cannot_be_captured_leaves_the_gpu_usable():
    x = torch.ones(4, device="cuda")
    with pytest.raises(graphprof.GraphprofError, match="cannot be captured"):
        graphprof.bench(lambda: x.sum().item(), "graph")
    assert torch.rand(4, device="cuda").sum().item() > 0
    torch.cuda.empty_cache()
    assert graphprof.bench(x.neg_, "graph").steady


def test_cupti_refuses_to_run_inside_a_profiler_and_the_other_modes_do_not(tmp_path):
    with graphprof.session(tmp_path) as session:
        with pytest.raises(graphprof.GraphprofError, match="in use"):
            graphprof.bench(spin, "cupti")
        assert graphprof.bench(spin, budget_s=0.1).steady
    assert len(session.paths) == 1


def test_an_error_in_the_function_passes_through_and_stops_the_profiler():
    calls = iter(range(8))
    with pytest.raises(KeyError):
        graphprof.bench(lambda: spin() if next(calls, None) is not None else {}["gone"], "cupti")
    assert not torch.autograd._profiler_enabled()


def test_cupti_says_so_when_nothing_was_launched():
    with pytest.raises(graphprof.GraphprofError, match="launched nothing"):
        graphprof.bench(lambda: None, "cupti", budget_s=0.1)


@pytest.mark.parametrize("mode", ["events", "graph", "cupti"])
def test_bench_all_finds_the_ratios_of_spin_kernels(mode):
    result = graphprof.bench_all({"old": spin, "copy": spin, "half": lambda: torch.cuda._sleep(CYCLES // 2)}, mode)
    assert [candidate.verdict for candidate in result.rows] == ["baseline", "same", "faster"]
    assert result.candidates["copy"].ratio == pytest.approx(1, abs=0.005)
    assert result.candidates["half"].ratio == pytest.approx(0.5, abs=0.015)


def test_a_memory_bound_kernel_has_a_steady_time_though_it_may_lower_the_clock_itself():
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    result = graphprof.bench_all({name: lambda: torch.nn.functional.gelu(x) for name in "ab"})
    assert result.candidates["b"].verdict == "same", result
    assert result.candidates["b"].ratio == pytest.approx(1, abs=0.005)


def test_identical_candidates_write_to_the_same_memory_in_graph_mode():
    x, y = torch.randn(2, 1536, 1536, device="cuda", dtype=torch.bfloat16)
    addresses = dict.fromkeys("abcd")  # in each one's last capture, which is the one that is timed

    def product(name):
        output = x @ y
        if torch.cuda.is_current_stream_capturing():
            addresses[name] = output.data_ptr()

    result = graphprof.bench_all({name: lambda name=name: product(name) for name in addresses}, "graph")
    assert addresses["a"] and all(each == addresses["a"] for each in addresses.values())
    assert [candidate.verdict for candidate in result.rows[1:]] == ["same"] * 3, result


def test_a_candidate_s_kept_output_is_not_written_over_by_another_in_graph_mode():
    x, kept = torch.ones(1 << 20, device="cuda"), {}
    candidates = {
        "keeps nothing": lambda: (x * 5 + 1).sum(),
        "a": lambda: kept.update(a=(x * 2 + 1) * 2),
        "b": lambda: kept.update(b=(x * 3 + 1) * 2),
        "nor this": lambda: (x * 7 + 1).sum(),
    }
    graphprof.bench_all(candidates, mode="graph")
    assert {name: value.unique().tolist() for name, value in kept.items()} == {"a": [6], "b": [8]}


def test_a_later_candidate_that_cannot_be_captured_leaves_the_gpu_usable():
    x = torch.ones(1024, device="cuda")
    with pytest.raises(graphprof.GraphprofError, match="cannot be captured"):
        graphprof.bench_all({"sound": lambda: x * 2, "waits": lambda: x.sum().item()}, "graph")
    assert graphprof.bench(lambda: x * 2, "graph").steady
