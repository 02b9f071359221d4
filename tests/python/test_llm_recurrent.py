"""Qwen3-Next and Qwen3.5, whose recurrent layers keep a state, against transformers."""

import json

import numpy as np
import pytest

import tilecast
from language_models import SMALL, assert_generates_like, seeded_prompts, write_config
from test_llm_families import PROMPTS, generate_shuffled

pytestmark = pytest.mark.filterwarnings("ignore:.*is multimodal")

DENSE = SMALL | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
}
EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 24,
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "num_position_embeddings": 4}
MODELS = {
    "qwen3_next": ("Qwen3NextForCausalLM", DENSE | EXPERTS | {"mlp_only_layers": [1], "attention_bias": True}),
    "qwen3_5_text": ("Qwen3_5ForCausalLM", DENSE | {"linear_conv_kernel_dim": 2, "tie_word_embeddings": True}),
    "qwen3_5_moe": ("Qwen3_5MoeForConditionalGeneration", {"text_config": DENSE | EXPERTS, "vision_config": VISION}),
}


def saved(folder, name):
    """Gives transformers' logits. Of the heads' memories, some last for a token and some for a thousand."""
    import torch
    import transformers

    architecture, settings = MODELS[name]
    model = getattr(transformers, architecture)(transformers.AutoConfig.for_model(name, **settings)).eval()
    model.requires_grad_(False)
    torch.manual_seed(0)
    for key, weight in model.named_parameters():
        noise = torch.randn_like(weight)
        weight.copy_(noise / weight.shape[-1] ** 0.5 if weight.dim() > 1 else 0.3 * noise + ("attn.norm" in key))
        if key.endswith("A_log"):
            weight.copy_(torch.linspace(-7, 2, len(weight)))
    model.save_pretrained(folder)
    return lambda tokens: model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


@pytest.mark.models
@pytest.mark.parametrize(("devices", "chunk"), [(1, 67), (2, 16)])
@pytest.mark.parametrize("name", MODELS)
def test_logits_match_across_chunks_and_calls(tmp_path, name, devices, chunk):
    reference = saved(tmp_path, name)
    llm = tilecast.LLM(
        tmp_path,
        "atom",
        devices,
        3,
        160,
        "f32",
        parallel={"tensor": devices},
        chunk=chunk,
        block_size=16,
        decode_batches=[2],
    )
    tilecast.verify(llm.executable)
    prompts = seeded_prompts(2 * chunk + 1, 1, chunk, 14)
    assert_generates_like(llm, reference, prompts, 4)
    assert_generates_like(llm, reference, [prompts[3], prompts[0]], 3)
    for prompt, new, logits in zip(PROMPTS, *generate_shuffled(llm), strict=True):
        np.testing.assert_allclose(logits, reference(prompt + new[:-1])[-len(new) :], rtol=0, atol=1e-4)


@pytest.mark.models
@pytest.mark.parametrize(("target", "chunk"), [("atom", 1), ("rebel100", 128)])
def test_a_repeated_token_keeps_the_chunked_form_stable(tmp_path, target, chunk):
    reference = saved(tmp_path, "qwen3_5_text")
    llm = tilecast.LLM(tmp_path, target, max_len=160, precision="f32", chunk=chunk)
    assert_generates_like(llm, reference, [[7] * 130], 2)


@pytest.mark.models
@pytest.mark.parametrize(("precision", "share"), [(None, 0.5), ("bf16", 1.25)])
def test_sixteen_bits_are_as_accurate_as_in_transformers(tmp_path, precision, share):
    """The error is measured against that of transformers in bf16. The default has two more bits."""
    import torch
    import transformers

    reference, (prompt,) = saved(tmp_path, "qwen3_5_text"), seeded_prompts(300)
    new, logits = tilecast.LLM(tmp_path, max_len=512, precision=precision).generate(prompt, 100, return_logits=True)
    narrow = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16).requires_grad_(False)
    theirs = narrow(torch.tensor([prompt + new[:-1]])).logits[0, -100:].float().numpy()
    wanted = reference(prompt + new[:-1])[-100:]
    assert np.abs(logits[0] - wanted).mean() < share * np.abs(theirs - wanted).mean()


# The sizes that Qwen's published configs do not share with transformers' defaults, and the billions in their names.
LARGEST_DENSE = {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 64, "num_attention_heads": 24}
PUBLISHED = [
    ({"model_type": "qwen3_next"}, 80),
    ({"model_type": "qwen3_5", "text_config": LARGEST_DENSE | {"linear_num_value_heads": 48}}, 27),
    ({"model_type": "qwen3_5_moe", "text_config": {"num_experts": 256}}, 35),
]


@pytest.mark.parametrize(("config", "billions"), PUBLISHED)
def test_published_sizes_have_their_parameter_counts(tmp_path, config, billions):
    target = tilecast.target("atom", {"dram.size_gib": 256})
    llm = tilecast.LLM(write_config(tmp_path, config), target, max_len=256, chunk=2)
    assert round(json.loads(llm.executable._core.metadata)["llm"]["parameters"] / 1e9) == billions
    assert llm.estimate()["decode_step_ms"] > 0


def test_a_recurrent_layer_costs_the_same_at_any_length(tmp_path):
    config = DENSE | {"model_type": "qwen3_5_text", "layer_types": ["linear_attention"] * 3}
    llm = tilecast.LLM(write_config(tmp_path, config), max_len=512)
    assert llm.profile_step([500]).summary()["dram_bytes"] == llm.profile_step([5]).summary()["dram_bytes"]


def test_heads_that_do_not_divide_are_refused(tmp_path):
    config = DENSE | {"model_type": "qwen3_5_text", "linear_num_value_heads": 3}
    with pytest.raises(tilecast.ModelError, match=r"linear_num_value_heads \(3\) must be a multiple"):
        tilecast.LLM(write_config(tmp_path, config))
