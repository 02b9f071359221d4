"""Each family against transformers, and what its experts and caches cost."""

import json

import numpy as np
import pytest

import tilecast
from language_models import assert_generates_like, seeded_prompts, write_config
from tilecast import _core

SMALL = {
    "vocab_size": 200,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
}
HEAD = {"head_dim": 16}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
LOCAL_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 20,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 10,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 24,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}
GEMMA3 = HEAD | {"sliding_window": 9, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20}
GEMMA4 = HEAD | {"sliding_window": 9, "global_head_dim": 32, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 24}
LLAMA4 = HEAD | LOCAL_EXPERTS | {"intermediate_size_mlp": 56, "attention_chunk_size": 11, "floor_scale": 6}
# A name's first word is its model_type. Keys are spelt as on the hub, and most that have a default are left to it.
CASES = {
    "llama yarn": {"rope_scaling": YARN | {"beta_fast": 2}, "hidden_act": "gelu"},
    "qwen2_moe": QWEN_EXPERTS
    | {"shared_expert_intermediate_size": 32, "use_sliding_window": True, "sliding_window": 9, "mlp_only_layers": [0]},
    "qwen3_moe": QWEN_EXPERTS | HEAD | {"norm_topk_prob": True},
    "mixtral": LOCAL_EXPERTS | {"sliding_window": 9},
    "minimax_m2": LOCAL_EXPERTS | HEAD | {"rotary_dim": 8},
    "gpt_oss": LOCAL_EXPERTS | HEAD | {"sliding_window": 9, "swiglu_limit": 1.0},
    "deepseek_v2": LATENT
    | {
        "q_lora_rank": None,
        "topk_method": "group_limited_greedy",
        "rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0.9},
    },
    "deepseek_v3": LATENT | {"q_lora_rank": 24, "attention_bias": True, "rms_norm_eps": 0.01},
    "gemma2": GEMMA3 | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA3 | {"rope_local_base_freq": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma4_text experts": GEMMA4
    | GEMMA4_EXPERTS
    | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gemma4_text shared": GEMMA4
    | {"num_hidden_layers": 4, "layer_types": 2 * GEMMA4["layer_types"], "num_kv_shared_layers": 2}
    | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 200, "use_double_wide_mlp": True},
    "phi3 longrope": {"partial_rotary_factor": 0.5, "original_max_position_embeddings": 18, "rope_scaling": LONGROPE},
    "exaone4": {"sliding_window": 9, "sliding_window_pattern": 2},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama4_text": LLAMA4 | {"no_rope_layer_interval": 2, "interleave_moe_layer_step": 2},
}
SIZES = {"batch": 3, "max_len": 48, "chunk": 8, "block_size": 5, "precision": "f32"}
PROMPTS = seeded_prompts(37, 1, 16, 10)  # the third grows past LongRoPE's original length


def config_of(case):
    return json.loads(json.dumps({"model_type": case.split()[0], **SMALL, **CASES[case]}))


def seeded(peer):
    """Scaled so that scores and logits are of order 1, where a wrong angle, mask or expert shows."""
    import torch

    torch.manual_seed(0)
    for name, tensor in peer.requires_grad_(False).eval().state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(std=0.15)
        else:
            tensor.normal_(mean=float(not name.endswith("bias")), std=0.3)
    return peer


def seeded_peer(config):
    import transformers

    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    return seeded(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def assert_same_logits(llm, peer, tolerance=1e-4):
    """Each step has a pass of its own, since LongRoPE depends on the sequence's length."""
    import torch

    def logits_of(tokens):
        ends = range(len(tokens) - 3, len(tokens) + 1)
        return np.stack([peer(torch.tensor([tokens[:end]]), use_cache=False).logits[0, -1] for end in ends])

    assert_generates_like(llm, logits_of, PROMPTS, 4, tolerance)


@pytest.fixture
def shuffled(monkeypatch):
    runtime = _core.Runtime
    monkeypatch.setattr(_core, "Runtime", lambda executable, *_: runtime(executable, 1, 7))


@pytest.mark.models
@pytest.mark.usefixtures("shuffled")
@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_transformers(tmp_path, case, devices):
    """One device takes the hub's keys and tensors, and two take those that transformers has in memory."""
    peer = seeded_peer(config_of(case))
    peer.save_pretrained(tmp_path, save_original_format=devices == 1)
    if devices == 1:
        write_config(tmp_path, config_of(case))
    llm = tilecast.LLM(tmp_path, devices=devices, **SIZES)
    tilecast.verify(llm.executable)
    assert_same_logits(llm, peer)
    stored = {tensor.data_ptr(): tensor.numel() for tensor in peer.state_dict().values()}
    assert llm.estimate(4, 2)["parameters"] == sum(stored.values())
