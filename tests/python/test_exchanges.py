"""Exchanges between devices: the bytes that they move, and the compute that hides them. All times are simulated."""

from functools import partial

import numpy as np
import pytest

import tilecast
from language_models import (
    FAMILIES,
    LLAMA_70B,
    assert_generates_like,
    reference_logits,
    seeded_prompts,
    seeded_weights,
    write_checkpoint,
    write_config,
)
from random_systems import random_model
from released_targets import ATOM, REBEL100

# Engines and links so slow that a tiny model is worth spreading and cutting into waves.
SLOW = {"clock_ghz": 0.001, "device_link.gb_per_s": 0.02, "clusters": 1, "engines_per_cluster": 1}


def tensor_parallel(source, target, devices, **options):
    return tilecast.LLM(source, target, devices, parallel={"tensor": devices}, **options)


def commands_of(profile, kind, chiplets):
    return [each for each in profile.commands() if each["kind"].startswith(kind) and each["chiplet"] in chiplets]


def hidden_share(profile):
    """Of the time in which the first chiplet sends to other devices, that in which its engines also work."""
    sends, runs = (
        np.array(
            [(each["start_us"], each["start_us"] + each["duration_us"]) for each in commands_of(profile, kind, [0])]
        )
        for kind in ("Device HDMA", "Neural Engine")
    )
    both = np.minimum.outer(sends[:, 1], runs[:, 1]) - np.maximum.outer(sends[:, 0], runs[:, 0])
    return both.clip(0).sum() / np.diff(sends).sum()


@pytest.mark.parametrize(("chip", "devices"), [(ATOM, 2), (REBEL100, 2)])
@pytest.mark.parametrize("family", FAMILIES)
def test_waves_give_the_right_logits(tmp_path, family, chip, devices):
    config = FAMILIES[family]
    folder, target = write_checkpoint(tmp_path, config), tilecast.target(chip, SLOW)
    llm = tensor_parallel(folder, target, devices, batch=2, max_len=128, chunk=50, precision="f32")
    assert hidden_share(llm.profile_step([50], tokens=50)) > 0.2
    tilecast.verify(llm.executable)
    assert_generates_like(llm, partial(reference_logits, config, seeded_weights(config)), seeded_prompts(107, 31), 3)


def test_narrow_partial_sums_cost_little_accuracy(tmp_path):
    config = FAMILIES["llama"]
    folder, [prompt] = write_checkpoint(tmp_path, config), seeded_prompts(60)
    exact = reference_logits(config, seeded_weights(config), prompt)[-1]

    def error(devices):
        llm = tensor_parallel(folder, tilecast.target(ATOM, SLOW), devices, max_len=64)
        return np.linalg.norm(llm.generate(prompt, 1, return_logits=True)[1][0, 0] - exact)

    assert error(4) < 1.5 * error(1) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("chip", "devices", "precision"),
    [(REBEL100, 4, "dlf16"), (REBEL100, 2, "bf16"), (ATOM, 8, "dlf16")],
)
def test_a_layer_sends_only_two_reduce_scatters_and_two_all_gathers(tmp_path, chip, devices, precision):
    target, tokens = tilecast.target(chip), 256

    def sent_bytes(layers):
        config = write_config(tmp_path, LLAMA_70B | {"num_hidden_layers": layers, "vocab_size": 1024})
        llm = tensor_parallel(config, target, devices, max_len=tokens, chunk=tokens, precision=precision)
        return sum(each["bytes"] for each in commands_of(llm.profile_step([0], tokens), "Device HDMA", range(64)))

    least = 2 * (devices - 1) * tokens * LLAMA_70B["hidden_size"] * (2 + 2)
    assert (sent_bytes(3) - sent_bytes(1)) / 2 == pytest.approx(least, rel=0.15)


@pytest.mark.parametrize(("devices", "limit"), [(2, 1.3), (4, 1.1)])
def test_prefill_takes_little_longer_than_its_engines_or_its_link(tmp_path, devices, limit):
    config = write_config(tmp_path, LLAMA_70B | {"num_hidden_layers": 3, "vocab_size": 1024})
    target = tilecast.target(REBEL100)
    profile = tensor_parallel(config, target, devices, max_len=512).profile_step([0], 512)
    engines_us = sum(each["duration_us"] for each in commands_of(profile, "Neural Engine", [0]))
    rate = target.settings["device_link.gb_per_s"].value * target.settings["device_link.sustained"].value
    link_us = sum(each["bytes"] for each in commands_of(profile, "Device HDMA", range(4))) / rate / 1000
    assert profile.summary()["device_us"] < limit * max(engines_us, link_us) < engines_us + link_us


@pytest.mark.parametrize(("chip", "devices"), [(ATOM, 4), (REBEL100, 1), (REBEL100, 3)])
@pytest.mark.parametrize(("batch", "kv_precision", "tolerance"), [(1, None, 1e-4), (1, "int8", 0.05), (4, None, 1e-4)])
def test_chiplets_that_hold_one_head_read_its_cache_once(tmp_path, chip, devices, batch, kv_precision, tolerance):
    config = FAMILIES["llama"]
    llm = tensor_parallel(
        write_checkpoint(tmp_path, config),
        tilecast.target(chip, {"dram.gb_per_s": 0.05}),
        devices,
        batch=batch,
        max_len=400,
        block_size=4,
        precision="f32",
        kv_precision=kv_precision,
    )
    near, far = (llm.profile_step([context] * batch).summary()["dram_bytes"] for context in (0, 384))
    row_bytes = 4 * config["head_dim"] if kv_precision is None else config["head_dim"] + 4
    cache_bytes = batch * 384 * config["num_hidden_layers"] * 2 * config["num_key_value_heads"] * row_bytes
    assert 1 <= (far - near) / cache_bytes < 1.25
    tilecast.verify(llm.executable)
    logits_of = partial(reference_logits, config, seeded_weights(config))
    assert_generates_like(llm, logits_of, seeded_prompts(301, 2, 63, 130), 3, tolerance)


def test_a_long_context_gains_from_more_chiplets_than_heads(tmp_path):
    config = LLAMA_70B | {"num_hidden_layers": 1, "vocab_size": 1024, "max_position_embeddings": 1 << 17}

    def reading_us(devices):
        llm = tensor_parallel(write_config(tmp_path, config), REBEL100, devices, max_len=1 << 16, chunk=16)
        near, far = (llm.profile_step([context]).summary()["latency_us"] for context in (0, 65000))
        return far - near

    assert reading_us(8) < 0.35 * reading_us(2)


def test_waves_of_columns_hide_exchanges_without_reading_weights_again(tmp_path):
    config = write_config(tmp_path, LLAMA_70B | {"num_hidden_layers": 2, "vocab_size": 1024})
    profile = tensor_parallel(config, ATOM, 8, max_len=128).profile_step([0], tokens=128)
    assert hidden_share(profile) > 0.2
    assert profile.summary()["dram_bytes"] < 1.05 * profile.summary()["compulsory_bytes"]


def test_waves_of_columns_give_the_right_logits(tmp_path):
    config = FAMILIES["llama"] | {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 1}
    target = tilecast.target(ATOM, SLOW | {"dram.gb_per_s": 0.25, "device_link.gb_per_s": 0.1})
    llm = tensor_parallel(write_checkpoint(tmp_path, config), target, 2, max_len=64, chunk=16, precision="f32")
    profile = llm.profile_step([0], tokens=16)
    assert hidden_share(profile) > 0.05  # without waves it is 0, and with waves of rows the traffic doubles
    assert profile.summary()["dram_bytes"] < 1.2 * profile.summary()["compulsory_bytes"]
    tilecast.verify(llm.executable)
    assert_generates_like(llm, partial(reference_logits, config, seeded_weights(config)), seeded_prompts(21), 2)


@pytest.mark.parametrize("weights", ["fp8", "int8", "int4"])
def test_narrow_weights_do_not_slow_a_long_prompt(tmp_path, weights):
    config = write_config(tmp_path, LLAMA_70B | {"num_hidden_layers": 2, "max_position_embeddings": 1 << 17})
    wide_us, narrow_us = (
        tilecast.LLM(config, REBEL100, max_len=32768, weights=each).profile_step([16384], 512).summary()["latency_us"]
        for each in (None, weights)
    )
    assert narrow_us < 1.03 * wide_us


@pytest.mark.parametrize("seed", range(12))
def test_more_chiplets_or_faster_links_are_never_slower(seed):
    model = random_model(seed)
    for devices, key, values in (
        (1, "chiplets", (1, 2, 4, 8)),
        (1, "die_link.gb_per_s", (50, 250, 2000)),
        (2, "device_link.gb_per_s", (128, 1024)),
    ):
        targets = (tilecast.target(REBEL100, {key: value}) for value in values)
        compiled = (tilecast.compile(model, each, devices=devices, parallel={"tensor": devices}) for each in targets)
        times_us = np.array([tilecast.profile(each).summary()["device_us"] for each in compiled])
        assert (times_us <= 1.03 * np.minimum.accumulate(times_us)).all(), key
