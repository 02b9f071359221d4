"""Small seeded checkpoints of each family, the configs of real ones, and a plain NumPy decoder to compare with."""

import json

import ml_dtypes
import numpy as np
import safetensors.numpy
import tokenizers

SMALL = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 512,
    "eos_token_id": None,
}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Between them: both spellings of the rotary keys, each scaling, each bias, and windows in all layers and in some.
FAMILIES = {
    "llama": {
        **SMALL,
        "model_type": "llama",
        "rope_theta": 500.0,
        "rope_scaling": {**LLAMA3_ROPE, "original_max_position_embeddings": 64},
        "attention_bias": True,
        "mlp_bias": True,
    },
    "mistral": {
        **SMALL,
        "model_type": "mistral",
        "num_key_value_heads": 1,
        "sliding_window": 11,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    },
    "qwen2": {
        **SMALL,
        "model_type": "qwen2",
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 24,
        "max_window_layers": 1,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
    },
    "qwen3": {
        **SMALL,
        "model_type": "qwen3",
        "head_dim": 32,
        "num_attention_heads": 6,
        "num_key_value_heads": 3,
        "use_sliding_window": True,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
    },
}

LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rope_theta": 500000.0,
    "rope_scaling": {**LLAMA3_ROPE, "original_max_position_embeddings": 8192},
}
LLAMA_70B = {
    **LLAMA_8B,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BEGIN = 256
TEMPLATE = """{{ bos_token }}{% for m in messages %}
  {% if m.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
[{{ m.role }}] {{ m.content }}
{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"""


def tensor_shapes(config):
    hidden, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    attention_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    qkv_bias = attention_bias or config["model_type"] == "qwen2"
    linears = {
        "self_attn.q_proj": (queries, hidden, qkv_bias),
        "self_attn.k_proj": (keys, hidden, qkv_bias),
        "self_attn.v_proj": (keys, hidden, qkv_bias),
        "self_attn.o_proj": (hidden, queries, attention_bias),
        "mlp.gate_proj": (inner, hidden, mlp_bias),
        "mlp.up_proj": (inner, hidden, mlp_bias),
        "mlp.down_proj": (hidden, inner, mlp_bias),
    }
    layer = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
    layer |= {f"{name}.weight": (outputs, inputs) for name, (outputs, inputs, _) in linears.items()}
    layer |= {f"{name}.bias": (outputs,) for name, (outputs, _, has_bias) in linears.items() if has_bias}
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm.weight": (size,), "self_attn.k_norm.weight": (size,)}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], hidden), "model.norm.weight": (hidden,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return shapes


def seeded_weights(config, dtype=ml_dtypes.bfloat16):
    """Scaled so that scores and logits are of order 1, where a wrong angle or mask shows."""
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in tensor_shapes(config).items():
        noise = random.standard_normal(shape)
        weights[name] = (noise / shape[1] ** 0.5 if len(shape) == 2 else ("norm" in name) + 0.3 * noise).astype(dtype)
    return weights


def write_config(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def write_checkpoint(folder, config, weights=None, shards=1):
    write_config(folder, config)
    weights = seeded_weights(config) if weights is None else weights
    files = [f"model-{at + 1:05}-of-{shards:05}.safetensors" for at in range(shards)]
    homes = {name: files[at % shards] if shards > 1 else "model.safetensors" for at, name in enumerate(weights)}
    for file in set(homes.values()):
        part = {name: weights[name] for name in weights if homes[name] == file}
        safetensors.numpy.save_file(part, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return folder


def write_tokenizer(folder):
    """One token for each byte, so most characters beyond ASCII lie in several."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    codec = tokenizers.Tokenizer(tokenizers.models.BPE({each: at for at, each in enumerate(alphabet)}, []))
    codec.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    codec.decoder = tokenizers.decoders.ByteLevel()
    codec.add_special_tokens(["<s>"])
    codec.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BEGIN)])
    codec.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "bos_token": {"__type": "AddedToken", "content": "<s>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return codec


def seeded_prompts(*lengths):
    random = np.random.default_rng(lengths)
    return [random.integers(SMALL["vocab_size"], size=length).tolist() for length in lengths]


def _angles(config, count):
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    size = config["head_dim"]
    rates = rope.get("rope_theta", config.get("rope_theta", 10000.0)) ** -(np.arange(0, size, 2) / size)
    kept = 0
    if "low_freq_factor" in rope:
        turns = rope["original_max_position_embeddings"] * rates / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.tile(np.outer(np.arange(count), kept * rates + (1 - kept) * rates / rope.get("factor", 1)), 2)


def _window(config, layer):
    types = config.get("layer_types")
    slides = types[layer] == "sliding_attention" if types else layer >= config.get("max_window_layers", 0)
    return config.get("sliding_window", np.inf) if slides else np.inf


def reference_logits(config, weights, tokens):
    """Of every position, from the whole sequence at once, in double and with no cache."""
    weights = {name: each.astype(np.float64) for name, each in weights.items()}
    count, size = len(tokens), config["head_dim"]
    angles = _angles(config, count)
    distance = np.subtract.outer(np.arange(count), np.arange(count))

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def heads(name, x):
        x = linear(f"{name}_proj", x).reshape(count, -1, size).transpose(1, 0, 2)
        x = norm(f"{name}_norm", x) if f"{name}_norm.weight" in weights else x
        return x.repeat(config["num_attention_heads"] // len(x), axis=0)

    def turned(x):
        return x * np.cos(angles) + np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1) * np.sin(angles)

    x = weights["model.embed_tokens.weight"][tokens]
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        q, k, v = (heads(f"{at}.self_attn.{letter}", norm(f"{at}.input_layernorm", x)) for letter in "qkv")
        scores = np.exp(turned(q) @ turned(k).transpose(0, 2, 1) / size**0.5)
        scores *= (distance >= 0) & (distance < _window(config, layer))
        mixed = (scores / scores.sum(-1, keepdims=True)) @ v
        x = x + linear(f"{at}.self_attn.o_proj", mixed.transpose(1, 0, 2).reshape(count, -1))
        gate, up = (
            linear(f"{at}.mlp.{name}_proj", norm(f"{at}.post_attention_layernorm", x)) for name in ("gate", "up")
        )
        x = x + linear(f"{at}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear("lm_head" if "lm_head.weight" in weights else "model.embed_tokens", norm("model.norm", x))


def assert_generates_like(llm, logits_of, prompts, steps, tolerance=1e-4):
    """`logits_of(tokens)` gives the reference's logits at every position."""
    tokens, logits = llm.generate(prompts, steps, return_logits=True)
    assert logits.shape[:2] == (len(prompts), steps)
    assert tokens == logits.argmax(-1).tolist()
    for prompt, new, got in zip(prompts, tokens, logits, strict=True):
        np.testing.assert_allclose(got, logits_of(prompt + new[:-1])[-steps:], rtol=0, atol=tolerance)
