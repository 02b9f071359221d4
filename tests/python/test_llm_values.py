"""A language model's logits, at every step, against a plain NumPy decoder."""

import json
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest

import tilecast
from language_models import (
    FAMILIES,
    assert_generates_like,
    reference_logits,
    seeded_prompts,
    seeded_weights,
    write_checkpoint,
)
from tilecast import _core
from tilecast._llm.checkpoint import read_weights
from tilecast._llm.decoder import build_decoder
from tilecast._llm.families import describe
from tilecast._llm.sizes import Sizes, ring_rows
from tilecast._llm.source import open_source


def reference_of(config):
    return partial(reference_logits, config, seeded_weights(config))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_description_is_right_before_any_compiling(tmp_path, family):
    config = describe(FAMILIES[family])
    sizes = Sizes(2, 64, 8, ring_rows(config.window, 64), config.vocabulary, block_size=5)
    weights = read_weights(open_source(str(write_checkpoint(tmp_path, FAMILIES[family]))))
    module, caches = build_decoder(config, sizes, weights).module, _core.States()

    def interpret(entry, inputs):
        graph, (_, sequences, _) = module.graph(entry), sizes.entries[entry]
        graph.verify()
        inputs |= {name: inputs[name].reshape(sequences, -1) for name in ("tokens", "positions", "tables")}
        return graph.interpret([inputs[name] for name in graph.input_names], caches)[0]

    prompts, made = seeded_prompts(29, 3), []
    metadata = json.dumps({"llm": {"ports": sizes.VERSION, "sizes": asdict(sizes)}})
    requests = [_core.Prompt(prompt, 6) for prompt in prompts]
    _core.generate_with(interpret, metadata, requests, _core.GenerateOptions(), lambda *token: made.append(token))
    for row, prompt in enumerate(prompts):
        _, tokens, _, logits = zip(*(each for each in made if each[0] == row), strict=True)
        wanted = reference_of(FAMILIES[family])([*prompt, *tokens[:-1]])[-6:]
        np.testing.assert_allclose(logits, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("devices", [1, 2, 4])
@pytest.mark.parametrize("target", ["atom", "rebel100"])
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_across_chunks_and_calls(tmp_path, family, target, devices):
    folder = write_checkpoint(tmp_path, FAMILIES[family], shards=devices)
    llm = tilecast.LLM(folder, target, devices, batch=3, max_len=160, precision="f32", parallel={"tensor": devices})
    tilecast.verify(llm.executable)
    assert_generates_like(llm, reference_of(FAMILIES[family]), seeded_prompts(150, 1, 126), 5)
    assert_generates_like(llm, reference_of(FAMILIES[family]), seeded_prompts(7, 128), 3)


@pytest.mark.parametrize("seed", range(24))
def test_seeded_shapes_windows_and_chunks(tmp_path, seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    kv_heads, batch, max_len = pick(1, 2, 3, 8), pick(1, 2, 5), pick(12, 33, 70)
    config = FAMILIES[pick(*FAMILIES)] | {
        "num_key_value_heads": kv_heads,
        "num_attention_heads": kv_heads * pick(1, 2, 3),
        "hidden_size": pick(24, 72, 144),
        "head_dim": pick(2, 12, 64),
        "tie_word_embeddings": pick(True, False),
    }
    if "sliding_window" in config:
        config["sliding_window"] = pick(1, 2, 9, max_len - 1, max_len)
    weights = seeded_weights(config, pick(np.float16, np.float32))
    target, devices = pick("atom", "rebel100"), pick(1, 2, 3)
    folder = write_checkpoint(tmp_path, config, weights)
    llm = tilecast.LLM(
        folder,
        target,
        devices,
        batch,
        max_len,
        "f32",
        parallel={"tensor": devices},
        chunk=pick(1, 5, 16, 128),
        block_size=pick(1, 7, 16, 128),
        decode_batches=[1, batch],
    )
    tilecast.verify(llm.executable)
    lengths = [max_len - 4, *random.integers(1, max_len - 4, batch).tolist()]  # one more than a batch
    assert_generates_like(llm, partial(reference_logits, config, weights), seeded_prompts(*lengths), 4)


@pytest.mark.parametrize(("precision", "tolerance"), [("dlf16", 0.04), ("f16", 0.02), ("bf16", 0.16)])
def test_sixteen_bits_stay_accurate_far_into_a_context(tmp_path, precision, tolerance):
    """The tolerance is 40 roundings of a logit near 1. No 16-bit float holds these positions exactly."""
    config = FAMILIES["qwen2"] | {"sliding_window": 300}
    llm = tilecast.LLM(write_checkpoint(tmp_path, config), max_len=2200, precision=precision)
    assert_generates_like(llm, reference_of(config), seeded_prompts(2100), 4, tolerance)


def test_a_cache_far_larger_than_sram(tmp_path):
    target = tilecast.target("atom", {"shared_memory.size_kib": 256, "engine.scratchpad_kib": 128})
    llm = tilecast.LLM(write_checkpoint(tmp_path, FAMILIES["qwen3"]), target, max_len=1500, precision="f32")
    tilecast.verify(llm.executable)
    for length in (1400, 40):
        assert_generates_like(llm, reference_of(FAMILIES["qwen3"]), seeded_prompts(length), 3)


def test_tied_embeddings_are_stored_once(tmp_path):
    def weights_bytes(tied):
        config = FAMILIES["llama"] | {"vocab_size": 8192, "tie_word_embeddings": tied}
        llm = tilecast.LLM(write_checkpoint(tmp_path / str(tied), config), max_len=256)
        return llm.estimate()["memory"][0]["weights_bytes"]

    assert weights_bytes(False) - weights_bytes(True) == 8192 * 64 * 2
