"""Each family against transformers, and what its experts and caches cost."""

import contextlib
import json

import numpy as np
import pytest

import tilecast
from command_line import run_python
from language_models import FAMILIES, seeded_prompts, write_config
from test_real_llm import peer_of
from tilecast import _core
from tilecast._demo.data import relative_error
from tilecast._futures import raise_if_exiting
from tilecast._llm.decoder import build_decoder
from tilecast._llm.families import describe
from tilecast._llm.sizes import Sizes

pytestmark = pytest.mark.filterwarnings("ignore:The layers that predict further tokens")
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


def generate_shuffled(llm, steps=4):
    """Each prompt's new tokens and their logits, with the commands in a random order that their waits allow."""
    executable, made = llm.executable._core, []
    runtime = _core.Runtime(executable, 1, 7)

    def run(entry, inputs):
        arrays = [inputs[port.name].reshape(port.shape) for port in executable.inputs(entry)]
        return runtime.run(entry, arrays, raise_if_exiting)[0]

    prompts = [_core.Prompt(prompt, steps) for prompt in PROMPTS]
    _core.generate_with(run, executable.metadata, prompts, _core.GenerateOptions(), lambda *token: made.append(token))
    _, tokens, _, logits = zip(*sorted(made, key=lambda token: token[0]), strict=True)
    return np.reshape(tokens, (len(PROMPTS), steps)).tolist(), np.reshape(logits, (len(PROMPTS), steps, -1))


def logits_before(peer, tokens):
    """Each new token has a pass of its own, since LongRoPE depends on the sequence's length."""
    import torch

    def after(sequence):
        return peer(torch.tensor([sequence]), use_cache=False).logits[0, -1].numpy()

    pairs = zip(PROMPTS, tokens, strict=True)
    return np.array([[after(prompt + new[:count]) for count in range(len(new))] for prompt, new in pairs])


def assert_same_logits(llm, peer):
    tokens, logits = generate_shuffled(llm)
    np.testing.assert_allclose(logits, logits_before(peer, tokens), rtol=0, atol=1e-4)


@pytest.mark.models
@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_transformers(tmp_path, case, devices):
    """One device takes the hub's keys and tensors, and two take those that transformers has in memory."""
    peer = seeded_peer(config_of(case))
    peer.save_pretrained(tmp_path, save_original_format=devices == 1)
    if devices == 1:
        write_config(tmp_path, config_of(case))
    llm = tilecast.LLM(tmp_path, devices=devices, parallel={"tensor": devices}, **SIZES)
    tilecast.verify(llm.executable)
    assert_same_logits(llm, peer)
    stored = {tensor.data_ptr(): tensor.numel() for tensor in peer.state_dict().values()}
    assert llm.estimate(4, 2)["parameters"] == sum(stored.values())


@pytest.mark.models
@pytest.mark.parametrize("case", ["deepseek_v3", "gpt_oss", "gemma4_text shared", "llama4_text"])
def test_logits_on_chiplets(tmp_path, case):
    peer = seeded_peer(config_of(case))
    peer.save_pretrained(tmp_path)
    llm = tilecast.LLM(tmp_path, "rebel100", 2, **SIZES, parallel={"tensor": 2}, decode_batches=[1])
    tilecast.verify(llm.executable)
    assert_same_logits(llm, peer)


@pytest.mark.models
@pytest.mark.parametrize("case", ["deepseek_v3", "gpt_oss", "gemma4_text experts", "llama4_text"])
def test_logits_in_stages_with_whole_experts(tmp_path, case):
    peer = seeded_peer(config_of(case))
    peer.save_pretrained(tmp_path)
    llm = tilecast.LLM(tmp_path, devices=4, **SIZES, parallel={"tensor": 2, "pipeline": 2, "expert": True})
    tilecast.verify(llm.executable)
    assert_same_logits(llm, peer)


@pytest.mark.models
@pytest.mark.parametrize("model_type", sorted({case.split()[0] for case in CASES} | set(FAMILIES)))
def test_absent_keys_have_the_defaults_of_transformers(model_type):
    import transformers

    def graphs(config):
        description = describe(config)
        module, parameters = build_decoder(description, Sizes(1, 1024, 2, 0, description.vocabulary, 128), None)
        return str(module.graph(0)), parameters, description.window

    bare = {"model_type": model_type, "num_hidden_layers": 6}
    bare |= {"num_experts_per_tok": 2} if model_type == "deepseek_v2" else {}  # which has no default
    assert graphs(bare) == graphs(json.loads(transformers.AutoConfig.for_model(**bare).to_json_string(use_diff=False)))


VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
MULTIMODAL = {
    "gemma3": config_of("gemma3_text"),
    "gemma4": config_of("gemma4_text experts") | {"use_bidirectional_attention": "vision", "pad_token_id": 0},
    "llama4": config_of("llama4_text"),
    "mistral3": SMALL | HEAD | {"model_type": "mistral"},
}


@pytest.mark.models
@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_a_multimodal_checkpoint_gives_its_text_model_and_says_so(tmp_path, model_type):
    import transformers

    vision = VISION | ({"projector_input_dim": 16, "projector_output_dim": 16} if model_type == "llama4" else {})
    config = transformers.AutoConfig.for_model(
        model_type, text_config=dict(MULTIMODAL[model_type]), vision_config=vision
    )
    peer = seeded(transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager"))
    peer.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="Only its text model is used"):
        llm = tilecast.LLM(tmp_path, **SIZES)
    assert_same_logits(llm, peer)
    assert "Only its text model is used" in llm.estimate(4, 2)["assumptions"][0]


@pytest.mark.models
def test_distilgpt2_gives_the_same_greedy_tokens():
    import transformers

    name, prompt = "distilbert/distilgpt2", "The capital of France is"
    tokenizer, peer = transformers.AutoTokenizer.from_pretrained(name), peer_of(name)
    given = tokenizer(prompt, return_tensors="pt")
    wanted = peer.generate(**given, max_new_tokens=8, do_sample=False)[0, given.input_ids.shape[1] :]
    assert tilecast.LLM(name, max_len=16, precision="f32").generate(prompt, 8) == tokenizer.decode(wanted)


@pytest.mark.models
@pytest.mark.parametrize(("kv_precision", "least", "most"), [("int8", 1e-4, 0.02), ("fp8", 1e-3, 0.1)])
@pytest.mark.parametrize("case", ["gemma2", "gpt_oss", "deepseek_v3"])
def test_a_narrow_cache_is_close(tmp_path, case, kv_precision, least, most):
    """The bounds are a few roundings of each format. Tokens take every expert, so that no choice can flip."""
    everyone = {"num_experts_per_tok": 12, "topk_group": 4} if case == "deepseek_v3" else {"num_experts_per_tok": 6}
    peer = seeded_peer(config_of(case) | everyone)
    peer.save_pretrained(tmp_path)
    llm = tilecast.LLM(tmp_path, "rebel100", **SIZES, kv_precision=kv_precision)
    tilecast.verify(llm.executable)
    tokens, logits = generate_shuffled(llm)
    assert least < relative_error(logits, logits_before(peer, tokens)) < most


@pytest.mark.parametrize("kv_precision", ["int8", "fp8"])
def test_a_narrow_cache_halves_the_bytes(tmp_path, kv_precision):
    config = write_config(tmp_path, FAMILIES["llama"] | {"head_dim": 128})

    def cache_bytes(precision):
        llm = tilecast.LLM(config, "rebel100", max_len=4096, kv_precision=precision)
        read = [llm.profile_step([context]).summary()["dram_bytes"] for context in (1024, 3072)]
        return np.array([llm.estimate(4, 2)["memory"][0]["cache_bytes"], read[1] - read[0]])

    np.testing.assert_allclose(cache_bytes(kv_precision), cache_bytes(None) / 2, rtol=0.04)


def test_a_latent_cache_holds_one_row_a_token(tmp_path):
    config = config_of("deepseek_v3") | {"kv_lora_rank": 512, "qk_rope_head_dim": 64}
    llm = tilecast.LLM(write_config(tmp_path, config), max_len=4096)
    row_bytes = 2 * config["num_hidden_layers"] * (512 + 64)
    near, far = (llm.profile_step([context]).summary()["dram_bytes"] for context in (1024, 3072))
    assert far - near == pytest.approx(2048 * row_bytes, rel=0.01)
    assert llm.estimate(4, 2)["memory"][0]["cache_bytes"] == pytest.approx(4096 * row_bytes, rel=0.01)


# The sizes of Qwen/Qwen3-30B-A3B.
QWEN3_30B = {"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128, "norm_topk_prob": True}


def test_a_step_of_qwen3_30b_costs_what_its_routed_bytes_cost(tmp_path):
    llm = tilecast.LLM(write_config(tmp_path, QWEN3_30B), tilecast.target("atom", {"dram.size_gib": 64}))
    layer = 2048 * (2 * 32 * 128 + 2 * 4 * 128 + 128 + 8 * 3 * 768) + 128 * 2 * 4 * 128
    routed_bytes = 2 * (48 * layer + 2048 * 151936)
    step = llm.profile_step([128]).summary()
    assert routed_bytes <= step["dram_bytes"] < 1.1 * routed_bytes
    assert step["latency_us"] < 1.3 * routed_bytes / 256e3
    assert step["host_ops"] == []
    assert llm.estimate(8, 2)["parameters"] == 30_532_122_624


def test_routing_is_drawn_uniformly_or_skewed_and_says_so(tmp_path):
    config = write_config(tmp_path, QWEN3_30B | {"num_hidden_layers": 1, "vocab_size": 256})
    llm = tilecast.LLM(config, batch=16, max_len=16)
    uniform, skewed = llm.estimate(8, 2), llm.estimate(8, 2, routing_skew=2)
    assert ["drawn uniformly" in each for each in uniform["assumptions"]] == [True, True]
    assert skewed["decode_step_ms"] < 0.6 * uniform["decode_step_ms"]
    for profile in (llm.profile(8, routing_skew=2), llm.profile_step([8], routing_skew=2)):
        assert "skew 2" in profile.summary()["assumptions"][0]
    for skew in (-1, 17, "2", float("nan")):
        with pytest.raises(tilecast.InputError, match="skew"):
            llm.estimate(8, 2, routing_skew=skew)
    lengths = ["--max-len", "16", "--prompt-tokens", "8", "--new-tokens", "2"]
    printed = run_python(
        "-m", "tilecast", "estimate", str(config), *lengths, "--routing-skew", "2", cwd=tmp_path
    ).stdout
    assert "skew 2" in " ".join(printed.split())


@pytest.mark.models
@pytest.mark.parametrize("case", ["gemma2", "mixtral"])
def test_a_lone_config_is_timed_as_its_checkpoint_is(tmp_path, case):
    seeded_peer(config_of(case)).save_pretrained(tmp_path)
    whole, lone = (tilecast.LLM(tmp_path, max_len=16, timing_only=each).estimate(8, 2) for each in (False, True))
    assert lone == whole


def test_a_soft_capped_head_stays_tied(tmp_path):
    config = write_config(tmp_path, config_of("gemma2") | {"vocab_size": 65536})
    figures = tilecast.LLM(config, max_len=16).estimate(8, 2)
    assert figures["memory"][0]["weights_bytes"] == pytest.approx(2 * figures["parameters"], rel=0.02)


def test_learned_positions_limit_the_length(tmp_path):
    with pytest.warns(UserWarning, match="max_len=2048 is cut to the 64 positions"):
        llm = tilecast.LLM(write_config(tmp_path, config_of("gpt2")))
    assert llm.estimate(60, 4)["max_len"] == 64
    with pytest.raises(tilecast.InputError, match="65 tokens exceed the 64 positions"):
        llm.estimate(60, 5)


@pytest.mark.parametrize(
    ("case", "changes", "error"),
    [
        ("qwen3_moe", {"num_experts_per_tok": 7}, tilecast.ModelError),
        ("qwen2_moe", {"mlp_only_layers": "0"}, tilecast.ModelError),
        ("deepseek_v3", {"n_group": 5}, tilecast.ModelError),
        ("deepseek_v3", {"scoring_func": "softmax"}, tilecast.UnsupportedError),
        ("deepseek_v2", {"moe_layer_freq": 2}, tilecast.UnsupportedError),
        ("minimax_m2", {"shared_intermediate_size": 8}, tilecast.UnsupportedError),
        ("gemma3_text", {"use_bidirectional_attention": True}, tilecast.UnsupportedError),
        ("gemma4_text experts", {"per_layer_config": {"1": {"hidden_size": 8}}}, tilecast.UnsupportedError),
        ("gemma4_text shared", {"num_kv_shared_layers": 3}, tilecast.ModelError),
        ("gpt2", {"add_cross_attention": True}, tilecast.UnsupportedError),
    ],
)
def test_a_setting_that_is_not_followed_is_named(case, changes, error):
    with pytest.raises(error, match=next(iter(changes))):
        describe(config_of(case) | changes)


@pytest.mark.parametrize("case", CASES)
def test_no_value_of_a_key_gives_a_raw_exception(case):
    config = config_of(case)
    sections = {key: value for key, value in config.items() if isinstance(value, dict)}
    for value in (None, 0, -1, 1, 1.5, 1e300, 10**400, True, "x", [], [[]], {}, {"a": {}}):
        changes = [{key: value} for key in (*config, "rope_theta", "rope_parameters", "layer_types")]
        changes += [{outer: section | {key: value}} for outer, section in sections.items() for key in section]
        for change in changes:
            if "model_type" not in change:
                with contextlib.suppress(tilecast.Error):
                    assert describe(config | change).vocabulary > 0
