"""Playing traffic through a language model's service. All times are simulated."""

import json

import numpy as np
import pytest

import tilecast
from command_line import run_python, run_tilecast
from language_models import FAMILIES, LLAMA_8B, write_config
from tilecast import _core
from traces import DecodedTrace

SMALL = FAMILIES["llama"] | {"max_position_embeddings": 8192}
# Its cache outweighs its weights, so a step's time depends much on its contexts.
WIDE_CACHE = SMALL | {"head_dim": 128, "num_key_value_heads": 4, "num_hidden_layers": 1}
LATENCIES = ("ttft", "tpot", "itl", "e2el")


def requests_of(*rows):
    return [dict(zip(("arrival_s", "prompt_tokens", "new_tokens"), row, strict=True)) for row in rows]


def column(run, key):
    return np.array([each[key] for each in run.requests])


def step_ms(llm, contexts, tokens=None):
    return llm.profile_step(contexts, tokens).summary()["latency_us"] / 1000


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("small"), SMALL)


@pytest.fixture(scope="module")
def single(config):
    return tilecast.LLM(config, max_len=1024, chunk=32)


@pytest.fixture(scope="module")
def llm(config):
    return tilecast.LLM(config, tilecast.target("atom", {"price_per_hour": 3.6}), batch=4, max_len=1024, chunk=32)


@pytest.fixture(scope="module")
def capacity_per_s(llm):
    return llm.simulate(tilecast.traffic(num_prompts=200, random_input_len=64, random_output_len=32)).summary()[
        "request_throughput"
    ]


def test_a_lone_request_takes_what_the_estimate_says(single):
    (request,), figures = single.simulate(requests_of((5, 300, 200))).requests, single.estimate(300, 200)
    assert request["ttft_ms"] == pytest.approx(figures["ttft_ms"], rel=0.01)
    assert request["tpot_ms"] == pytest.approx(figures["decode_step_ms"], rel=0.01)
    assert request["e2el_ms"] == pytest.approx(request["ttft_ms"] + 199 * request["tpot_ms"])


def test_a_queue_at_batch_one_follows_lindley_and_pollaczek_khinchine(single):
    service_ms = step_ms(single, [0], 20) + step_ms(single, [20]) + step_ms(single, [21])
    load = 0.6
    traffic = tilecast.traffic(
        request_rate=1000 * load / service_ms, num_prompts=40_000, random_input_len=20, random_output_len=3
    )
    run = single.simulate(traffic)
    waits_ms = [0.0]
    for gap_ms in 1000 * np.diff(column(run, "arrival_s")):
        waits_ms.append(max(waits_ms[-1] + service_ms - gap_ms, 0))
    np.testing.assert_allclose(column(run, "e2el_ms"), np.add(waits_ms, service_ms), rtol=0.005)
    summary = run.summary()
    assert summary["mean_wait_ms"] == pytest.approx(load * service_ms / (2 * (1 - load)), rel=0.05)
    assert summary["busy"] == pytest.approx(load, rel=0.02)
    assert not summary["overloaded"]


@pytest.mark.parametrize("stack", [None, "vllm-rbln"])
def test_reused_step_times_agree_with_timing_every_step(tmp_path, stack):
    llm = tilecast.LLM(write_config(tmp_path, WIDE_CACHE), batch=8, max_len=4096, block_size=1024, stack=stack)
    random = np.random.default_rng(0)
    prompts = np.minimum(random.lognormal(6, 0.9, 60), 4000).astype(int)
    lone_s = llm.simulate(requests_of((0, 600, 25))).summary()["duration"]
    arrivals = np.cumsum(random.exponential(lone_s / 2, 60))
    requests = requests_of(*zip(arrivals, prompts, random.integers(2, 50, 60), strict=True))
    reused, exact = (llm._simulate(requests, times_every_step=each).summary() for each in (False, True))
    assert reused["timed_steps"] < exact["timed_steps"] / 5
    for key in (f"{statistic}_{name}_ms" for statistic in ("mean", "p99") for name in LATENCIES):
        assert reused[key] == pytest.approx(exact[key], rel=0.02), key


@pytest.mark.parametrize(
    "model", [{}, {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral", "num_local_experts": 4}]
)
def test_a_deep_models_steps_are_timed_from_one_of_each_like_block(tmp_path, model):
    sizes = {"num_hidden_layers": 8, "vocab_size": 512, "hidden_size": 1024, "intermediate_size": 4096}
    slow_dram = tilecast.target("atom", {"dram.gb_per_s": 32})  # so that each layer is a section
    llm = tilecast.LLM(write_config(tmp_path, LLAMA_8B | sizes | model), slow_dram, batch=2, max_len=4096, chunk=1024)
    requests = requests_of((0, 20, 8), (0, 3000, 8))
    reused, exact = (llm._simulate(requests, times_every_step=each).summary() for each in (False, True))
    for key in ("mean_ttft_ms", "p99_tpot_ms", "median_itl_ms", "duration", "energy_j"):
        assert reused[key] == pytest.approx(exact[key], rel=0.005), key


def test_a_pipeline_keeps_its_stages_busy(tmp_path):
    config = write_config(tmp_path, LLAMA_8B | {"num_hidden_layers": 4, "vocab_size": 512, "intermediate_size": 2048})
    llm = tilecast.LLM(config, devices=2, parallel={"pipeline": 2}, batch=4, max_len=1024)
    (lone,) = llm.simulate(requests_of((0, 512, 2))).requests
    assert lone["ttft_ms"] < 0.7 * sum(step_ms(llm, [cached], 128) for cached in range(0, 512, 128))
    together = llm.profile(512, 1).summary()  # times all the calls in flight, command by command
    prefills = llm.simulate(requests_of(*[(0, 512, 1)] * 4)).summary()
    assert prefills["duration"] == pytest.approx(together["calls"] / together["calls_per_s"], rel=0.02)
    assert lone["tpot_ms"] == pytest.approx(step_ms(llm, [512]), rel=0.01)
    full, figures = llm.simulate(requests_of(*[(0, 100, 400)] * 4)).summary(), llm.estimate(100, 400)
    assert full["mean_tpot_ms"] == pytest.approx(figures["decode_step_ms"], rel=0.03)
    assert full["decode"]["mean_tokens"] == pytest.approx(2, rel=0.02)


def test_the_summary_is_what_vllm_would_compute(llm):
    traffic = tilecast.traffic(
        request_rate=500, num_prompts=60, random_input_len=90, random_output_len=6, random_range_ratio=0.9
    )
    goal_ms = llm.simulate(traffic).summary()["mean_ttft_ms"]
    run = llm.simulate(traffic, goodput={"ttft": goal_ms})
    summary, new_tokens = json.loads(json.dumps(run.summary())), column(run, "new_tokens")
    assert 1 in new_tokens
    ends_s = column(run, "arrival_s") + column(run, "e2el_ms") / 1000
    duration = ends_s.max() - traffic[0].arrival_s
    expected = {
        "duration": duration,
        "completed": 60,
        "failed": 0,
        "total_input_tokens": column(run, "prompt_tokens").sum(),
        "total_output_tokens": new_tokens.sum(),
        "request_throughput": 60 / duration,
        "request_goodput": (column(run, "ttft_ms") <= goal_ms).sum() / duration,
        "output_throughput": new_tokens.sum() / duration,
        "total_token_throughput": (new_tokens + column(run, "prompt_tokens")).sum() / duration,
        "mean_itl_ms": (column(run, "e2el_ms") - column(run, "ttft_ms")).sum() / (new_tokens - 1).sum(),
        "cost_per_million_tokens": duration / 1000 / new_tokens.sum() * 1e6,
    }
    for name in ("ttft", "tpot", "e2el"):
        values = column(run, f"{name}_ms")[new_tokens > (name == "tpot")]
        statistics = {"mean": np.mean, "median": np.median, "std": np.std, "p99": lambda x: np.percentile(x, 99)}
        expected |= {f"{title}_{name}_ms": statistic(values) for title, statistic in statistics.items()}
    assert {key: summary[key] for key in expected} == pytest.approx(expected)


def test_energy_is_that_of_the_steps_and_of_the_idle_time(single):
    summary = single.simulate(requests_of((0, 20, 2), (0.01, 20, 2))).summary()
    steps = [single.profile_step([0], 20).summary(), single.profile_step([20]).summary()]
    idle_s = summary["duration"] - 2 * sum(each["latency_us"] for each in steps) / 1e6
    idle_j = idle_s * tilecast.target("atom").settings["energy.idle_w"].value
    assert summary["energy_j"] == pytest.approx(2 * sum(each["energy_j"] for each in steps) + idle_j)
    assert summary["power_w"] == pytest.approx(summary["energy_j"] / summary["duration"])
    assert summary["cost_per_million_tokens"] is None


def test_the_order_given_and_earlier_runs_change_nothing(llm):
    traffic = tilecast.traffic(request_rate=900, num_prompts=30, random_input_len=99, random_range_ratio=0.8)
    forwards = llm.simulate(traffic)
    llm.simulate(requests_of((0, 700, 9)))
    backwards = llm.simulate(traffic[::-1])
    assert backwards.requests[::-1] == forwards.requests


@pytest.mark.parametrize(("load", "is_overloaded"), [(0.3, False), (0.85, False), (1.15, True), (np.inf, True)])
def test_overload_is_reported_as_overload(llm, capacity_per_s, load, is_overloaded):
    traffic = tilecast.traffic(
        request_rate=load * capacity_per_s, num_prompts=1500, random_input_len=64, random_output_len=32
    )
    summary = llm.simulate(traffic).summary()
    assert summary["overloaded"] == is_overloaded == ("overloaded" in summary["verdict"])
    if is_overloaded:
        assert summary["request_throughput"] == pytest.approx(capacity_per_s, rel=0.02)
        assert summary["limit"] == "batch"
        assert "Raise batch" in summary["verdict"]


def test_a_client_that_holds_requests_back_counts_from_sending(llm):
    run = llm.simulate(requests_of(*[(0, 40, 5)] * 20), max_concurrency=1)
    assert np.ptp(column(run, "e2el_ms")) < 1e-6
    assert run.summary()["duration"] == pytest.approx(column(run, "e2el_ms").sum() / 1000)
    assert not run.summary()["overloaded"]


def test_replicas_share_the_load(config, llm, capacity_per_s):
    traffic = tilecast.traffic(num_prompts=600, random_input_len=64, random_output_len=32)
    run = llm._simulate(traffic, replicas=3)
    assert np.bincount(column(run, "replica")).tolist() == [200] * 3
    assert run.summary()["request_throughput"] == pytest.approx(3 * capacity_per_s, rel=0.01)
    three = tilecast.LLM(config, devices=3, parallel={"data": 3}, batch=12, max_len=1024, chunk=32).simulate(traffic)
    assert three.requests == run.requests
    assert "3 x atom as data=3" in three._repr_html_()
    assert [three.summary()[key] for key in ("devices", "energy_j")] == pytest.approx([3, run.summary()["energy_j"]])
    short_ones_pass = llm._simulate(requests_of((0, 10, 900), *[(0.002 * n, 10, 2) for n in (1, 2, 3)]), replicas=2)
    assert column(short_ones_pass, "replica").tolist() == [0, 1, 1, 1]


def test_requests_that_can_never_run_fail_with_their_reasons(config, tmp_path):
    with pytest.raises(tilecast.InputError, match="cannot hold one sequence of max_len=512, which takes 4 blocks"):
        tilecast.LLM(config, batch=2, max_len=512, cache_blocks=3)
    llm = tilecast.LLM(config, batch=2, max_len=512, cache_blocks=4)
    run = llm.simulate(requests_of((0, 500, 13), (0, 10, 3), (1, 1, 2**31 - 1), (2, 500, 12)))
    reasons = column(run, "failure")
    assert ["max_len=512" in reasons[0], reasons[1], "max_len=512" in reasons[2], reasons[3]] == [True, None] * 2
    summary = run.summary()
    assert (summary["completed"], summary["failed"], summary["total_input_tokens"]) == (2, 2, 510)
    assert all(reason in summary["verdict"] for reason in summary["failures"])
    nothing = llm.simulate(requests_of((0, 600, 1)))
    assert (nothing.summary()["completed"], nothing.summary()["p99_ttft_ms"]) == (0, None)
    nothing.save_report(tmp_path / "report.html")
    assert [each.name for each in DecodedTrace(nothing, tmp_path).slices] == ["failed"]


@pytest.mark.parametrize(("stack", "share"), [(None, 1), ("vllm-rbln", 0.93)])
@pytest.mark.parametrize("window", [{}, {"model_type": "qwen3", "use_sliding_window": True, "sliding_window": 512}])
def test_the_cache_takes_what_dram_leaves(tmp_path, stack, share, window):
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]} if window else {}
    config, size_bytes = write_config(tmp_path, WIDE_CACHE | window | layers), 2**25
    target = tilecast.target("atom", {"dram.size_gib": size_bytes / 2**30, "dram.reserved_fraction": 0})
    sizes = {"batch": 16, "max_len": 2048, "block_size": 128, "stack": stack}
    llm = tilecast.LLM(config, target, **sizes, cache_blocks=None if stack else "auto")
    assert share - 0.02 < llm.estimate(100, 2)["device_bytes"] / size_bytes <= share
    with pytest.raises(tilecast.CapacityError, match="a full batch does not fit"):
        llm.estimate(2000, 2)
    summary = llm.simulate(requests_of(*[(0, 100, 1900)] * 40)).summary()
    assert (summary["completed"], summary["limit"]) == (40, "cache")
    assert summary["preemptions"] > 0


@pytest.mark.parametrize(("stack", "found"), [(None, 640), ("vllm-rbln", 672)])
def test_the_prefix_cache_skips_what_it_has(config, stack, found):
    llm = tilecast.LLM(config, batch=2, max_len=1024, chunk=32, stack=stack)
    traffic = tilecast.traffic(request_rate=5, num_prompts=5, random_prefix_len=700, random_input_len=50)
    without, cached = (llm.simulate(traffic, prefix_cache=each) for each in (False, True))
    assert column(cached, "cached_tokens").tolist() == [0] + [found] * 4
    assert cached.summary()["prefix_hit_rate"] == pytest.approx(4 * found / (5 * 750))
    assert cached.summary()["mean_ttft_ms"] < without.summary()["mean_ttft_ms"]
    assert without.summary()["prefix_hit_rate"] is None


@pytest.mark.parametrize(("cache_blocks", "found"), [(None, 128), (1, 0)])
def test_a_stack_keeps_prefixes_in_the_dram_that_is_left(config, cache_blocks, found):
    llm = tilecast.LLM(config, max_len=256, cache_blocks=cache_blocks, stack="vllm-rbln")
    requests = [
        row | {"prefix_hashes": [n % 2], "hash_tokens": 128} for n, row in enumerate(requests_of(*[(0, 200, 2)] * 3))
    ]
    assert column(llm.simulate(requests, prefix_cache=True), "cached_tokens").tolist() == [0, 0, found]


def test_a_sliding_model_goes_without_a_prefix_cache(tmp_path):
    llm = tilecast.LLM(write_config(tmp_path, FAMILIES["mistral"]), max_len=512)
    with pytest.warns(UserWarning, match="prefix cache is off"):
        run = llm.simulate(tilecast.traffic(num_prompts=2, random_prefix_len=300, random_input_len=9), None, True)
    assert not column(run, "cached_tokens").any()


@pytest.mark.parametrize("whole_prompts", [False, True])
def test_a_stack_adds_its_host_times_and_stalls_decoding_for_a_prompt(config, tmp_path, whole_prompts):
    times = "step_us = 1000\nprefill_us = 3000\nrequest_us = 500\nprompt_token_us = 10"
    (tmp_path / "stack.toml").write_text(
        f"format = 1\n[scheduler]\n{times}\nwhole_prompts = {json.dumps(whole_prompts)}"
    )
    llm = tilecast.LLM(config, batch=2, max_len=512, chunk=32, stack=tmp_path / "stack.toml")
    prefill_ms = sum(step_ms(llm, [cached], 32) for cached in (0, 32, 64)) + (4 if whole_prompts else 12)
    (lone,) = llm.simulate(requests_of((0, 96, 2))).requests
    assert lone["ttft_ms"] == pytest.approx(0.5 + 0.96 + prefill_ms, rel=1e-3)
    assert lone["tpot_ms"] == pytest.approx(1 + step_ms(llm, [96]), rel=1e-3)
    run = llm.simulate(requests_of((0, 5, 50), (0.02, 96, 1)))
    longest_gap_ms = json.loads(run._simulation.curves_json())["latencies_ms"]["itl"][-1]
    assert longest_gap_ms == pytest.approx(prefill_ms + lone["tpot_ms"], rel=0.01)


def test_the_engine_keeps_the_simulations_times(llm):
    traffic = tilecast.traffic(request_rate=800, num_prompts=20, random_input_len=70, random_output_len=9)
    engine, ends_s = llm._engine(values=False), {}
    for each in traffic:
        engine.add([0] * each.prompt_tokens, each.new_tokens, _core.GenerateOptions(), each.arrival_s)
    while engine.next_s is not None:
        ends_s |= {request: time_s for request, _, time_s, finish in engine.step() if finish == "length"}
    e2el_ms = [1000 * (ends_s[number] - each.arrival_s) for number, each in enumerate(traffic)]
    assert np.mean(e2el_ms) == pytest.approx(llm.simulate(traffic).summary()["mean_e2el_ms"], rel=0.03)


def test_the_trace_has_each_request_and_any_step_opens(config, tmp_path):
    llm = tilecast.LLM(config, batch=2, max_len=128, chunk=32, block_size=32, cache_blocks=4)
    run = llm.simulate(requests_of((0, 20, 70), (0, 20, 70), (0, 40, 2)))
    trace = DecodedTrace(run, tmp_path)
    names = [[each.name for each in trace.on(f"Request {number}")] for number in range(3)]
    usual = ["waiting", "prefill", "decode"]
    assert names == [usual, [*usual, "preempted", "prefill", "decode"], usual]
    for number, request in enumerate(run.requests):
        slices = trace.on(f"Request {number}")
        assert slices[1].end_ns / 1e6 == pytest.approx(request["ttft_ms"], abs=1e-5)
        assert slices[-1].end_ns / 1e6 == pytest.approx(request["e2el_ms"], abs=1e-5)
    steps = trace.on("Steps")
    assert [each.annotations["step"] for each in steps] == list(range(run.summary()["steps"]))
    for number in (0, 30, len(steps) - 1):
        profile, step = run.profile_step(number), run.step(number)
        assert step["kind"] == steps[number].name
        assert step["duration_ms"] == pytest.approx((steps[number].end_ns - steps[number].start_ns) / 1e6, abs=1e-5)
        assert profile.summary()["latency_us"] / 1000 == pytest.approx(step["duration_ms"], rel=0.02)
        assert profile.commands()
    with pytest.raises(tilecast.InputError, match=f"this run has {len(steps)} steps"):
        run.step(len(steps))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_concurrency": 0}, "max_concurrency must be at least 1"),
        ({"goodput": {"itl": 5}}, "goodput must give milliseconds"),
        ({"goodput": {"ttft": "soon"}}, "must be a number"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_bad_arguments(llm, arguments, message):
    with pytest.raises(tilecast.InputError, match=message):
        llm.simulate(requests_of((0, 1, 1)), **arguments)


def test_the_command(config, tmp_path):
    (tmp_path / "trace.csv").write_text("arrival_s,prompt_tokens,new_tokens\n0,3000,4\n0.5,20,9\n1,9000,2\n")
    arguments = "simulate", config, "--requests", "trace.csv", "--batch", "2"
    summary = json.loads(run_tilecast(*arguments, "--json", "--trace", "t.pb", cwd=tmp_path))
    assert (summary["completed"], summary["failed"], summary["max_len"]) == (2, 1, 3072)
    text = run_tilecast(*arguments, "--goodput", "ttft:2000", cwd=tmp_path)
    assert all(words in text for words in ("keeps up", "66.7% of the requests", "1 request failed because"))
    assert "a prefill of request 0, with 128 tokens cached" in run_tilecast(*arguments, "--step", "1", cwd=tmp_path)
    assert "would replace" in run_python("-m", "tilecast", *arguments, "--report", "trace.csv", cwd=tmp_path).stderr
