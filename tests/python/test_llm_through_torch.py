"""Models of no built-in family, which run through the PyTorch front end, against transformers."""

import json
import sys

import numpy as np
import pytest
import safetensors.numpy

import tilecast
from language_models import assert_generates_like, seeded_prompts, write_config
from test_llm_families import SIZES, SMALL, assert_same_logits, seeded, seeded_peer

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
SLIDES = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
CASES = {
    "olmo2": {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    "glm4_moe": EXPERTS | {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "head_dim": 16},
    "opt": {"ffn_dim": 40},  # learned positions, a tied head
    "gpt_neox": {},  # one fused projection, partial rotary
    "vaultgemma": SLIDES | {"head_dim": 16, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "granite_swa": SLIDES,  # sinks
}


def config_of(model_type, **changes):
    return {"model_type": model_type, **SMALL, **CASES.get(model_type, {}), **changes}


def saved(folder, peer):
    import torch

    peer.save_pretrained(folder)
    return lambda tokens: peer(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()


@pytest.mark.models
@pytest.mark.parametrize(("model_type", "devices"), list(zip(CASES, [1, 2, 2, 1, 2, 1], strict=True)))
def test_logits_match_across_chunks_and_calls(tmp_path, model_type, devices):
    peer = seeded_peer(config_of(model_type))
    reference = saved(tmp_path, peer)
    llm = tilecast.LLM(tmp_path, devices=devices, parallel={"tensor": devices}, decode_batches=[1], **SIZES)
    tilecast.verify(llm.executable)
    assert_same_logits(llm, peer)
    for lengths in ((19, 8), (3,)):
        assert_generates_like(llm, reference, seeded_prompts(*lengths), 2)
    on_host = [layer["name"] for layer in llm.profile_step([5]).summary()["layers"] if layer["limit"] == "host"]
    assert not [name for name in on_host if "layers" in name]


@pytest.mark.models
def test_a_multimodal_model_gives_its_text_model(tmp_path):
    import transformers

    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlavaConfig(vision_config=vision, text_config=config_of("granite"), image_token_index=199)
    reference = saved(tmp_path, seeded(transformers.LlavaForConditionalGeneration(config)))
    with pytest.warns(UserWarning, match="Only its text model"):
        assert_generates_like(tilecast.LLM(tmp_path, **SIZES), reference, seeded_prompts(11), 3)


@pytest.mark.models
def test_sixteen_bits_keep_far_positions_exact(tmp_path):
    reference = saved(tmp_path, seeded_peer(config_of("olmo2", max_position_embeddings=4096)))
    assert_generates_like(tilecast.LLM(tmp_path, max_len=2200), reference, seeded_prompts(2100), 4, tolerance=0.04)


@pytest.mark.models
def test_learned_positions_limit_the_length(tmp_path):
    with pytest.warns(UserWarning, match="cut to the 64 positions"):
        tilecast.LLM(write_config(tmp_path, config_of("opt")))


@pytest.mark.models
def test_a_config_alone_costs_what_the_built_in_family_does(tmp_path, monkeypatch):
    """Equal costs show one copy of the 1.9 billion weights, routed reads, and one row of logits."""
    config = write_config(tmp_path, {"model_type": "qwen3_moe", "num_hidden_layers": 2})

    def costs():
        llm = tilecast.LLM(config, batch=2, decode_batches=[1])
        estimate, parameters = llm.estimate(), json.loads(llm.executable._core.metadata)["llm"]["parameters"]
        prefill, step = llm.profile_step([0], tokens=128).summary(), llm.profile_step([100]).summary()
        return parameters, [estimate["device_bytes"], estimate["decode_step_ms"], prefill["macs"], step["dram_bytes"]]

    parameters, built_in = costs()
    monkeypatch.setattr("tilecast._llm.build.describe", lambda _: None)
    assert costs() == (parameters, pytest.approx(built_in, rel=0.02))


@pytest.mark.models
@pytest.mark.parametrize(
    ("config", "feature"),
    [
        (config_of("bloom"), "ALiBi"),
        (config_of("falcon", alibi=True), "ALiBi"),
        (config_of("mamba"), "state-space layers"),
        ({"model_type": "nemotron_h", "time_step_limit": [0.0, {"__float__": "Infinity"}]}, "state-space layers"),
        (config_of("lfm2", layer_types=["conv", "full_attention"]), "convolution over tokens"),
        (config_of("xglm"), "bypasses transformers' attention interface"),
        (config_of("bert"), "not causal"),
        (config_of("olmo2", max_position_embeddings=32), r"change with the length \(dynamic\).*max_len=32"),
        (config_of("olmo2", quantization_config={"quant_method": "fp8"}), "quantization_config"),
        (config_of("olmo2", architectures=["Olmo2Model"]), "Olmo2Model"),
        ({"model_type": "t5"}, "cross-attention"),
        ({"model_type": "vit"}, "not a causal language model"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, config, feature):
    with pytest.raises(tilecast.UnsupportedError, match=feature):
        tilecast.LLM(write_config(tmp_path, config), **SIZES)


@pytest.mark.models
@pytest.mark.parametrize(
    "mix",
    [
        lambda _, x: x.cumsum(1),
        lambda _, x: x - x.mean(),
        lambda _, x: x / x.shape[1],
        lambda _, x: x if x.shape[1] < 40 else -x,
        lambda functional, x: functional.pad(x, (0, 0, 1, -1)),
        lambda functional, x: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    ],
)
def test_any_other_way_for_tokens_to_meet_is_refused(tmp_path, monkeypatch, mix):
    import torch
    from transformers.models.olmo2.modeling_olmo2 import Olmo2MLP

    monkeypatch.setattr(Olmo2MLP, "forward", lambda _, x: mix(torch.nn.functional, x))
    with pytest.raises(tilecast.UnsupportedError, match=r"mix tokens|sequence's length"):
        tilecast.LLM(write_config(tmp_path, config_of("olmo2", num_hidden_layers=1)), **SIZES)


@pytest.mark.models
def test_remote_code_is_never_run(tmp_path):
    reference = saved(tmp_path, seeded_peer(config_of("olmo2")))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    for changes in ({"model_type": "own"}, {"architectures": ["OwnForCausalLM"]}):
        write_config(tmp_path, config | changes)
        with pytest.raises(tilecast.UnsupportedError, match="remote code"):
            tilecast.LLM(tmp_path, **SIZES)
    write_config(tmp_path, config | {"_attn_implementation": "own"})
    assert_generates_like(tilecast.LLM(tmp_path, **SIZES), reference, seeded_prompts(5), 2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.models
def test_a_checkpoint_that_does_not_fit_its_config_is_refused(tmp_path):
    saved(tmp_path, seeded_peer(config_of("olmo2")))
    path, name = tmp_path / "model.safetensors", "model.norm.weight"
    others = {key: each for key, each in safetensors.numpy.load_file(path).items() if key != name}
    for changes, tensors, message in (
        ({}, others, f"no tensor '{name}'"),
        ({}, others | {name: np.ones(3, np.float32)}, rf"'{name}' is \[3\]"),
        ({"intermediate_size": 10**9}, others, "calls for 288"),
        ({"num_hidden_layers": 10**9}, others, "num_hidden_layers must be at most"),
        ({"hidden_size": "wide"}, others, "hidden_size"),
    ):
        safetensors.numpy.save_file(tensors, path, {"format": "pt"})
        write_config(tmp_path, config_of("olmo2", **changes))
        with pytest.raises(tilecast.ModelError, match=message):
            tilecast.LLM(tmp_path, **SIZES)


def test_without_pytorch_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(tilecast.UnsupportedError, match=r"'olmo2' is not built in.*tilecast\[torch\]"):
        tilecast.LLM(write_config(tmp_path, config_of("olmo2")))


@pytest.mark.models
def test_logits_match_in_stages_with_whole_experts(tmp_path):
    peer = seeded_peer(config_of("glm4_moe"))
    peer.save_pretrained(tmp_path)
    llm = tilecast.LLM(tmp_path, devices=4, parallel={"tensor": 2, "pipeline": 2, "expert": True}, **SIZES)
    tilecast.verify(llm.executable)
    assert_same_logits(llm, peer)
