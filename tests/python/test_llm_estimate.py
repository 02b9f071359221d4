"""Sizing a deployment from a config alone. All times are simulated."""

import json

import pytest

import tilecast
from command_line import run_on_terminal, run_python, run_tilecast
from language_models import FAMILIES, LLAMA_8B, LLAMA_70B, tensor_shapes, write_checkpoint, write_config
from released_targets import ATOM, REBEL100

SMALL = FAMILIES["llama"]


def weights_bytes(config):
    return sum(2 * shape[0] * (shape[1] if len(shape) == 2 else 1) for shape in tensor_shapes(config).values())


def cache_bytes(config, tokens):
    return tokens * config["num_hidden_layers"] * 2 * config["num_key_value_heads"] * config["head_dim"] * 2


def dram_ms(size_bytes, target, devices):
    value = {key: setting.value for key, setting in tilecast.target(target).settings.items()}
    return size_bytes / (value["dram.gb_per_s"] * value["dram.sustained"] * value["chiplets"] * devices) / 1e6


@pytest.mark.parametrize(("target", "devices", "limit"), [("atom", 2, 1.15), (REBEL100, 1, 1.35)])
def test_a_decode_step_costs_what_its_bytes_cost(tmp_path, target, devices, limit):
    llm = tilecast.LLM(write_config(tmp_path, LLAMA_8B), target, devices, max_len=8192)
    near, far = (llm.estimate(position, 1) for position in (100, 8000))
    embedding_bytes = 2 * LLAMA_8B["vocab_size"] * LLAMA_8B["hidden_size"]
    least_ms = dram_ms(weights_bytes(LLAMA_8B) - embedding_bytes + cache_bytes(LLAMA_8B, 100), target, devices)
    assert 1 <= near["decode_step_ms"] / least_ms <= limit
    extra_ms = far["decode_step_ms"] - near["decode_step_ms"]
    assert 0.9 <= extra_ms / dram_ms(cache_bytes(LLAMA_8B, 7900), target, devices) <= 1.5
    assert next(iter(near["decode_limits"])) == "DRAM"
    assert 1 <= sum(device["weights_bytes"] for device in near["memory"]) / weights_bytes(LLAMA_8B) <= 1.02
    assert 1 <= sum(device["cache_bytes"] for device in near["memory"]) / cache_bytes(LLAMA_8B, 8192) <= 1.01


@pytest.mark.parametrize(("target", "devices"), [("atom", 16), (REBEL100, 2)])
def test_seventy_billion_parameters_in_little_memory(tmp_path, target, devices):
    script = (
        f"import tilecast; llm = tilecast.LLM({str(write_config(tmp_path, LLAMA_70B))!r}, {str(target)!r}, {devices}); "
        "print(llm.estimate()['device_bytes'], open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    result = run_python("-c", script)
    assert result.stderr == ""
    device_bytes, peak_kib = map(int, result.stdout.split())
    assert 1 <= device_bytes * devices / weights_bytes(LLAMA_70B) <= 1.1
    assert peak_kib * 1024 < 2e9


def test_commands_grow_no_faster_than_layers(tmp_path):
    def commands(layers):
        llm = tilecast.LLM(write_config(tmp_path, SMALL | {"num_hidden_layers": layers}), REBEL100)
        return len(llm.profile().commands())

    assert 5 < commands(40) / commands(4) <= 12


@pytest.mark.parametrize("steps", [99, 199])
def test_sampled_positions_agree_with_timing_every_call(tmp_path, steps):
    llm = tilecast.LLM(write_config(tmp_path, SMALL), batch=2, chunk=32)
    figures = llm.estimate(1000, steps + 1)
    prefill, whole = (llm.profile(1000, new_tokens).summary() for new_tokens in (1, steps + 1))
    assert (prefill["calls"], whole["calls"]) == (2 * 32, 2 * 32 + steps)
    assert prefill["assumptions"] == []
    prefill_ms, whole_ms = (each["calls"] * each["latency_us"] / 1000 for each in (prefill, whole))
    assert figures["ttft_ms"] == pytest.approx(prefill_ms, rel=0.02)
    assert figures["decode_step_ms"] == pytest.approx((whole_ms - prefill_ms) / steps, rel=0.02)
    assert figures["tokens_per_s"] == pytest.approx(2000 / figures["decode_step_ms"])


def test_a_sliding_window_bounds_the_cache_and_the_step(tmp_path):
    config = FAMILIES["mistral"] | {"sliding_window": 256}
    llm = tilecast.LLM(write_config(tmp_path, config), max_len=4096)
    early, full, late = (llm.estimate(position, 1) for position in (10, 300, 4000))
    assert early["decode_step_ms"] < full["decode_step_ms"] == late["decode_step_ms"]
    assert late["memory"][0]["cache_bytes"] == cache_bytes(config, 256)


def test_a_config_alone_is_timed_like_its_checkpoint(tmp_path):
    folder = write_checkpoint(tmp_path, SMALL)
    figures = tilecast.LLM(folder, devices=2, batch=2).estimate(200, 10)
    assert tilecast.LLM(folder / "config.json", devices=2, batch=2).estimate(200, 10) == figures

    command = ("estimate", folder, "--devices", 2, "--batch", 2, "--prompt-tokens", 200, "--new-tokens", 10)
    assert json.loads(run_tilecast(*command, "--json", cwd=tmp_path)) == figures
    printed = run_tilecast(*command, "--trace", "trace.pb", cwd=tmp_path)
    for text in (f"{figures['ttft_ms']:,.2f} ms", f"{figures['tokens_per_s']:,.1f}", "Weights", "Cache", "Free"):
        assert text in printed
    assert (tmp_path / "trace.pb").stat().st_size > 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_be_saved_by_an_editor(tmp_path, encoding):
    config = write_config(tmp_path, SMALL)
    figures = tilecast.LLM(config).estimate()
    config.write_text(json.dumps(SMALL | {"num_hidden_layers": 2.0}), encoding=encoding)
    assert tilecast.LLM(config).estimate() == figures


def test_a_batch_of_64_costs_what_its_bytes_cost(tmp_path):
    config = write_config(tmp_path, LLAMA_8B)
    one, many = (tilecast.LLM(config, REBEL100, batch=n).profile_step([1024] * n).summary() for n in (1, 64))
    embedding_bytes = 2 * LLAMA_8B["vocab_size"] * LLAMA_8B["hidden_size"]
    least_ms = dram_ms(weights_bytes(LLAMA_8B) - embedding_bytes + cache_bytes(LLAMA_8B, 64 * 1024), REBEL100, 1)
    assert 1 <= many["latency_us"] / 1000 / least_ms <= 1.4
    assert sum(many["commands"].values()) <= 2 * sum(one["commands"].values())


def test_a_terminal_shows_progress_and_then_erases_it(tmp_path, monkeypatch):
    command = ("estimate", write_config(tmp_path, SMALL), "--json")
    monkeypatch.setenv("TERM", "xterm")
    printed, shown = run_on_terminal(*command, cwd=tmp_path)
    assert json.loads(printed)["ttft_ms"] > 0
    assert "Compiling" in shown
    show_cursor, erase_line = "\x1b[?25h", "\x1b[2K"
    assert show_cursor in shown
    assert shown.endswith(erase_line)
    monkeypatch.setenv("TERM", "dumb")
    assert run_on_terminal(*command, cwd=tmp_path) == (printed, "")


def test_prefill_over_two_devices_does_not_wait_for_their_link(tmp_path):
    """Decode chooses the shardings, and must not hide behind DRAM an exchange that is 128 times larger in prefill."""
    config = write_config(tmp_path, LLAMA_70B | {"num_hidden_layers": 4})
    for target, devices in ((REBEL100, 2), (ATOM, 8)):
        for parallel in (None, {"tensor": devices}):
            limits = tilecast.LLM(config, target, devices, parallel=parallel).estimate(128, 1)["prefill_limits"]
            assert limits.get("device link", 0) < 0.35


@pytest.mark.parametrize(("chip", "devices"), [("atom", 1), ("atom", 4), (REBEL100, 1)])
def test_a_tied_embedding_is_stored_once(tmp_path, chip, devices):
    config = write_config(tmp_path, LLAMA_8B | {"num_hidden_layers": 1, "tie_word_embeddings": True})
    figures = tilecast.LLM(config, chip, devices, max_len=256).estimate(8, 2)
    assert sum(device["weights_bytes"] for device in figures["memory"]) < 1.02 * 2 * figures["parameters"]
