"""Unusual checkpoints and generation configs, against transformers."""

import json

import numpy as np
import pytest

import tilecast
from language_models import FAMILIES, assert_generates_like, seeded_prompts, seeded_weights, write_checkpoint
from test_real_llm import logits_of, peer_of

LLAMA, TIED = FAMILIES["llama"], FAMILIES["llama"] | {"tie_word_embeddings": True}
WEIGHTS, HEAD, EMBEDDING = seeded_weights(LLAMA), "lm_head.weight", "model.embed_tokens.weight"


def without(name):
    return {key: value for key, value in WEIGHTS.items() if key != name}


CHECKPOINTS = {
    "tied, with another head": (TIED, WEIGHTS),
    "tied, with only the head": (TIED, without(EMBEDDING)),
    "with unused tensors": (LLAMA, WEIGHTS | {"steps": np.arange(3), "model.mask": np.ones(4, bool)}),
    "saved without its head": (TIED, {key.removeprefix("model."): each for key, each in without(HEAD).items()}),
    "mistral, with qwen's keys": (FAMILIES["mistral"] | {"max_window_layers": 1, "use_sliding_window": False}, None),
    "mistral, with layer types": (FAMILIES["mistral"] | {"layer_types": ["full_attention", "sliding_attention"]}, None),
    "with its original length outside": (LLAMA | {"original_max_position_embeddings": 16}, None),
}


@pytest.mark.models
@pytest.mark.parametrize("case", CHECKPOINTS)
def test_a_checkpoint_loads_as_in_transformers(tmp_path, case):
    folder = write_checkpoint(tmp_path, *CHECKPOINTS[case])
    llm = tilecast.LLM(folder, max_len=48, precision="f32")
    assert_generates_like(llm, logits_of(peer_of(folder)), seeded_prompts(40), 3)


@pytest.mark.models
def test_a_generation_config_gives_the_tokens_of_transformers(tmp_path):
    import torch

    prompt = seeded_prompts(12)[0]
    plain = tilecast.LLM(write_checkpoint(tmp_path, LLAMA), max_len=64, precision="f32").generate(prompt, 40)
    write_checkpoint(tmp_path, LLAMA | {"eos_token_id": plain[1]})
    for settings in [
        {"repetition_penalty": 1.3},
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": plain[2:5], "begin_suppress_tokens": plain[:1]},
        {"bad_words_ids": [plain[1:3]]},
        {"eos_token_id": plain[:3], "min_new_tokens": 2},
        {"eos_token_id": plain[:3], "min_length": 14},
    ]:
        (tmp_path / "generation_config.json").write_text(json.dumps(settings))
        wanted = peer_of(tmp_path).generate(torch.tensor([prompt]), max_new_tokens=40)[0, len(prompt) :].tolist()
        assert tilecast.LLM(tmp_path, max_len=64, precision="f32").generate(prompt, 40) == wanted != plain, settings


def test_what_a_generation_config_asks_and_is_not_done_is_named(tmp_path):
    (write_checkpoint(tmp_path, LLAMA) / "generation_config.json").write_text('{"num_beams": 4, "guidance_scale": 1}')
    llm = tilecast.LLM(tmp_path, max_len=16)
    with pytest.raises(tilecast.UnsupportedError, match="sets num_beams, which"):
        llm.generate([1], 2)
    assert len(llm.generate([1], 2, use_generation_config=False)) == 2


def test_a_head_that_repeats_the_embedding_is_stored_once(tmp_path):
    def weights_bytes(name, weights):
        llm = tilecast.LLM(write_checkpoint(tmp_path / name, TIED, weights), max_len=16)
        return llm.estimate(4, 4)["memory"][0]["weights_bytes"]

    assert weights_bytes("both", WEIGHTS | {HEAD: WEIGHTS[EMBEDDING]}) == weights_bytes("one", without(HEAD))


def test_files_that_change_the_weights(tmp_path):
    expected = tilecast.LLM(write_checkpoint(tmp_path, LLAMA), max_len=16).generate([1], 8)
    (tmp_path / "model.safetensors").rename(tmp_path / "chosen.safetensors")
    write_checkpoint(tmp_path, LLAMA | {"transformers_weights": "chosen.safetensors"}, without(HEAD))
    assert tilecast.LLM(tmp_path, max_len=16).generate([1], 8) == expected
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(tilecast.UnsupportedError, match=r"adapter_config\.json"):
        tilecast.LLM(tmp_path, max_len=16)


def test_a_length_past_the_models_positions_gets_a_warning(tmp_path, recwarn):
    folder = write_checkpoint(tmp_path, LLAMA)
    tilecast.LLM(folder, max_len=512, timing_only=True)
    assert not recwarn
    with pytest.warns(UserWarning, match="max_len=513 exceeds the 512 positions"):
        tilecast.LLM(folder, max_len=513, timing_only=True)
