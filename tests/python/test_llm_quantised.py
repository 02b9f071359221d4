"""Quantised checkpoints give the logits of their weights multiplied out, and are timed at their own bytes."""

from functools import partial

import numpy as np
import pytest
import safetensors.numpy

import tilecast
from language_models import (
    FAMILIES,
    LLAMA_8B,
    assert_generates_like,
    reference_logits,
    seeded_prompts,
    seeded_weights,
    write_checkpoint,
    write_config,
)
from quantised_checkpoints import FORMATS, compressed, fp8, mxfp4, quantised
from test_llm_families import config_of, seeded_peer
from test_real_llm import logits_of as peer_logits_of
from test_real_llm import peer_of
from tilecast import _core
from tilecast._llm.checkpoint import read_weights
from tilecast._llm.quantised.schemes import read_quantisation
from tilecast._llm.source import open_source
from tilecast._llm.weights import Weights

DENSE = {**FAMILIES["llama"], "num_hidden_layers": 1}
MIXTURE = {
    **DENSE,
    "model_type": "qwen3_moe",
    "attention_bias": False,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 96,
}
SIZES = {"max_len": 32, "chunk": 8}
TWO_CHIPLETS = tilecast.target("rebel100", {"chiplets": 2, "engines_per_cluster": 1, "dram.gb_per_s": 1})


def write_quantised(folder, name, config=DENSE, weights=None):
    settings, _, write = FORMATS[name]
    tensors, worth = quantised(weights or seeded_weights(config), write)
    return write_checkpoint(folder, {**config, "quantization_config": settings}, tensors), worth


def formats_of(llm):
    layers = llm.profile_step([4]).summary()["layers"]
    return {layer["name"]: layer["weights"] for layer in layers if layer.get("weights")}


def format_of(llm, part):
    (found,) = {weights for name, weights in formats_of(llm).items() if part in name}
    return found


def logits_of(source, target="atom"):
    llm = tilecast.LLM(source, target, precision="f32", **SIZES)
    return llm, llm.generate(seeded_prompts(11), 3, return_logits=True)[1]


@pytest.mark.parametrize("target", ["atom", TWO_CHIPLETS], ids=["atom", "chiplets"])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_logits_of_its_weights(tmp_path, name, target):
    folder, worth = write_quantised(tmp_path, name)
    llm = tilecast.LLM(folder, target, precision="f32", **SIZES)
    tilecast.verify(llm.executable)
    assert_generates_like(llm, partial(reference_logits, DENSE, worth), seeded_prompts(11), 3)
    assert (format_of(llm, "_proj"), format_of(llm, "lm_head")) == (FORMATS[name][1], "f32")


@pytest.mark.parametrize("name", FORMATS)
def test_a_config_alone_is_timed_as_its_checkpoint_is(tmp_path, name):
    folder, worth = write_quantised(tmp_path, name)
    whole, alone = (tilecast.LLM(source, **SIZES) for source in (folder, folder / "config.json"))
    assert alone.estimate(8, 2)["decode_step_ms"] == whole.estimate(8, 2)["decode_step_ms"]
    assert alone.estimate(8, 2)["parameters"] == sum(each.size for each in worth.values())
    assert_generates_like(whole, partial(reference_logits, DENSE, worth), seeded_prompts(11), 2, tolerance=0.05)


def mixture_weights():
    weights = seeded_weights({**MIXTURE, "model_type": "qwen3", "mlp_bias": False}, np.float32)
    mlp = {name: weights.pop(name) for name in list(weights) if ".mlp." in name}
    for expert in range(MIXTURE["num_experts"]):
        weights |= {name.replace(".mlp.", f".mlp.experts.{expert}."): each for name, each in mlp.items()}
    return weights | {"model.layers.0.mlp.gate.weight": np.random.default_rng(2).standard_normal((4, 64), np.float32)}


@pytest.mark.parametrize("target", ["atom", TWO_CHIPLETS], ids=["atom", "chiplets"])
@pytest.mark.parametrize("name", ["fp8 blocks", "fp8 channels", "awq", "gptq channels", "compressed mxfp4"])
def test_each_expert_has_its_own_scales(tmp_path, name, target):
    folder, worth = write_quantised(tmp_path / "narrow", name, MIXTURE, mixture_weights())
    llm, logits = logits_of(folder, target)
    tilecast.verify(llm.executable)
    np.testing.assert_allclose(logits, logits_of(write_checkpoint(tmp_path / "wide", MIXTURE, worth))[1], atol=1e-4)
    assert format_of(llm, "experts.") == FORMATS[name][1]


def test_mxfp4_experts_are_read_from_their_fused_blocks(tmp_path):
    random, weights = np.random.default_rng(3), mixture_weights()
    tensors = {name: each for name, each in weights.items() if ".experts." not in name}
    worth = dict(tensors)
    for name, shape in {"gate_up_proj": (4, 192, 64), "down_proj": (4, 64, 96)}.items():
        own, values = mxfp4(random, (4 * shape[1], shape[2]))
        fused = f"model.layers.0.mlp.experts.{name}"
        tensors[f"{fused}_blocks"] = own["weight_packed"].reshape(*shape[:2], -1, 16)
        tensors[f"{fused}_scales"] = own["weight_scale"].reshape(*shape[:2], -1)
        worth[fused] = values.reshape(shape)
    config = {**MIXTURE, "quantization_config": {"quant_method": "mxfp4"}}
    llm, logits = logits_of(write_checkpoint(tmp_path / "narrow", config, tensors))
    np.testing.assert_allclose(logits, logits_of(write_checkpoint(tmp_path / "wide", MIXTURE, worth))[1], atol=1e-4)
    assert (format_of(llm, "experts."), format_of(llm, "q_proj")) == ("fp4", "f32")


@pytest.mark.parametrize(
    ("settings", "bits"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 8 + 32 / 128**2),
        ({"quant_method": "awq", "group_size": 128}, 4 + 20 / 128),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32}, 4 + 16 / 32),
        (FORMATS["compressed mxfp4"][0], 4 + 8 / 32),
    ],
    ids=["fp8", "awq", "gptq", "mxfp4"],
)
def test_a_step_moves_the_checkpoints_bytes_and_pays_for_unpacking(tmp_path, settings, bits):
    config = {**LLAMA_8B, "num_hidden_layers": 1, "vocab_size": 64, "quantization_config": settings}
    path = write_config(tmp_path, config)
    step, slow = (
        tilecast.LLM(path, tilecast.target("atom", changes), max_len=2, chunk=1).profile_step([1]).summary()
        for changes in ({}, {"engine.vector_lanes": 32})
    )
    weights = 4096 * (3 * 14336 + 2 * 4096 + 2 * 1024)
    assert step["dram_bytes"] == pytest.approx(weights * bits / 8, rel=0.03)
    assert step["device_us"] < 1.4 * step["bound_us"]
    assert slow["device_us"] > weights / (8 * 32 * 1000)


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "fp8", "modules_to_not_convert": ["model.layers.*.self_attn", "gate"]},
        {"quant_method": "awq", "modules_to_not_convert": ["self_attn"]},
        {"quant_method": "gptq", "bits": 4, "dynamic": {"-:.*attn.*": {}}},
        {"quant_method": "gptq", "bits": 4, "modules_in_block_to_quantize": [["mlp.gate_proj"], ["mlp.up_proj"]]},
        compressed("int-quantized") | {"ignore": ["re:.*self_attn", "lm_head"]},
    ],
)
def test_layers_that_the_config_leaves_out_stay_wide_unless_weights_narrows_them(tmp_path, settings):
    path = write_config(tmp_path, {**DENSE, "quantization_config": settings})
    plain, narrower = (tilecast.LLM(path, weights=each, **SIZES) for each in (None, "int8"))
    assert format_of(plain, "self_attn") == format_of(plain, "lm_head") == "dlf16" != format_of(plain, "gate_proj")
    assert (format_of(narrower, "self_attn"), format_of(narrower, "gate_proj")) == (
        "int8",
        format_of(plain, "gate_proj"),
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method = 'bitsandbytes' is not supported"),
        ({"quant_method": ["awq"]}, "quant_method"),
        ("awq", "quantization_config must be a set of keys"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "fmt = 'e5m2'"),
        ({"quant_method": "fp8", "weight_block_size": [0, 128]}, "two sizes above 0"),
        ({"quant_method": "fp8", "modules_to_not_convert": ["("]}, "not a regular expression"),
        ({"quant_method": "awq", "version": "gemv"}, "version = 'gemv'"),
        ({"quant_method": "awq", "group_size": 3}, "both numbers to be even"),
        ({"quant_method": "gptq", "bits": 3}, "bits = 3"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "checkpoint_format = 'marlin'"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}, "experts .*desc_act"),
        (compressed("nvfp4-pack-quantized", num_bits=4), "format = 'nvfp4-pack-quantized'"),
        (compressed("int-quantized") | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (compressed("int-quantized") | {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_a_variant_that_cannot_be_honoured_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(tilecast.Error, match=message):
        tilecast.LLM(write_config(tmp_path, {**MIXTURE, "quantization_config": settings}), **SIZES)


@pytest.mark.parametrize(
    ("written", "declared", "message"),
    [
        ("awq", None, "is quantised, but no quantization_config"),
        ("awq", FORMATS["gptq"][0], r"qweight' is \[64, 8\], but its config.json calls for \[8, 64\]"),
        ("fp8 blocks", {"quant_method": "fp8", "weight_block_size": [16, 16]}, "weight_scale_inv' is"),
        ("compressed w8", FORMATS["fp8 channels"][0], "stored as I8"),
        ("compressed w8", FORMATS["awq"][0], "no tensor '.*qweight'"),
    ],
)
def test_tensors_that_do_not_fit_the_config_are_refused(tmp_path, written, declared, message):
    write_quantised(tmp_path, written)
    write_config(tmp_path, {**DENSE, "quantization_config": declared})
    with pytest.raises(tilecast.Error, match=message):
        tilecast.LLM(tmp_path, **SIZES)


def saved_peer(folder, config):
    """The tensors of a seeded model, as the hub has them."""
    seeded_peer(config).save_pretrained(folder)
    return safetensors.numpy.load_file(folder / "model.safetensors")


def assert_like_transformers(tmp_path, config, settings, tensors, worth):
    narrow = write_checkpoint(tmp_path / "narrow", {**config, "quantization_config": settings}, tensors)
    llm = tilecast.LLM(narrow, TWO_CHIPLETS, precision="f32", **SIZES)
    peer = peer_of(
        write_checkpoint(tmp_path / "wide", config, {name: np.float32(each) for name, each in worth.items()})
    )
    assert_generates_like(llm, peer_logits_of(peer), seeded_prompts(11), 3)
    assert format_of(llm, "experts.") == settings["quant_method"].removeprefix("mx")


@pytest.mark.models
def test_deepseek_in_blocks_of_fp8(tmp_path):
    config = config_of("deepseek_v3") | {"num_nextn_predict_layers": 0}
    stored = quantised(saved_peer(tmp_path, config), lambda *at: fp8(*at, (16, 16), "weight_scale_inv"))
    assert_like_transformers(tmp_path, config, {"quant_method": "fp8", "weight_block_size": [16, 16]}, *stored)


@pytest.mark.models
def test_gpt_oss_in_mxfp4(tmp_path):
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config = config_of("gpt_oss") | {"hidden_size": 64, "intermediate_size": 96}
    random, tensors = np.random.default_rng(0), saved_peer(tmp_path, config)
    worth = dict(tensors)
    for name in [name for name in worth if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = tensors[f"{name}_blocks"] = random.integers(256, size=(experts, outputs, inputs // 32, 16), dtype="u1")
        scales = tensors[f"{name}_scales"] = random.integers(121, 124, blocks.shape[:-1], dtype="u1")
        worth[name] = convert_moe_packed_tensors(
            torch.tensor(blocks), torch.tensor(scales), dtype=torch.float32
        ).numpy()
    assert_like_transformers(tmp_path, config, {"quant_method": "mxfp4"}, tensors, worth)


@pytest.mark.parametrize("name", FORMATS)
def test_the_interpreter_unpacks_each_format(tmp_path, name):
    folder, worth = write_quantised(tmp_path, name)
    quantisation = read_quantisation({"quantization_config": FORMATS[name][0]}, str)
    weights, layer = Weights(read_weights(open_source(str(folder))), quantisation), "model.layers.0.mlp.down_proj"
    builder, packed = _core.GraphBuilder(), weights.packed(layer, 64, 96)
    x = packed.arranged(builder, builder.input("x", np.float32, [96, 96]))
    builder.output("y", x.matmul(packed.weights(builder)))
    with pytest.raises(tilecast.UnsupportedError, match="only a product can read quantised weights"):
        packed.weights(builder).transpose([1, 0])
    builder.output("wide", builder.literal(weights.stored(f"{layer}.weight", [64, 96]), np.float32).transpose([1, 0]))
    for result in builder.finish().interpret([np.eye(96, dtype=np.float32)]):
        np.testing.assert_allclose(result, worth[f"{layer}.weight"].T, rtol=1e-6)
