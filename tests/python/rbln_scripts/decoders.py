"""Tiny seeded language models through optimum-rbln: `decoders.py save FOLDER [NAME...]`, then `load` in a new process.

Saving leaves transformers' results in NAME/expected.npz. Loading leaves the compiled model's in NAME/actual.npz, and
the times and sizes of one decode step in NAME/step.json.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from optimum import rbln
from optimum.rbln import cli
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import tilecast

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
BOTH_KINDS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
# Its weights shrink with its width, or transformers' own rounding would pass the tolerance.
WIDE = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 3, "initializer_range": 0.07}
EAGER = {"batch_size": 2, "max_seq_len": 128, "prefill_chunk_size": 64}
FLASH = {"batch_size": 2, "max_seq_len": 4096, "kvcache_partition_len": 1024, "attn_impl": "flash_attn"}
# Without this phase, optimum-rbln asks for Gemma 3's prompts to be read in both directions.
WITH_IMAGES = {"phases": ["prefill", "image_prefill", "decode"], "image_prefill_chunk_size": 64}
# The family, its config, its rbln_config, and the longest prompt.
CASES = {
    "llama": ("Llama", WIDE, EAGER | {"decoder_batch_sizes": [2, 1], "npu": "RBLN-CR03"}, 75),
    "qwen3": ("Qwen3", {}, FLASH | {"num_devices": 2}, 1020),
    "gemma": ("Gemma", {}, EAGER | {"use_attention_mask": True}, 75),
    "gemma3": ("Gemma3", BOTH_KINDS, EAGER | WITH_IMAGES | {"use_inputs_embeds": True}, 75),
    "mixtral": ("Mixtral", {"num_local_experts": 16, "intermediate_size": 512}, EAGER, 75),
    "gpt_oss": ("GptOss", BOTH_KINDS | {"num_local_experts": 8, "num_experts_per_tok": 2}, EAGER, 75),
}
RESIZED_BLOCKS = 5
CONTEXT = 50


def quantise_experts(model, folder):
    """Gives the model experts that MXFP4 holds exactly, and saves them so, as gpt-oss's checkpoints do."""
    packed = {}
    for name, weight in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weight.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            weight.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            packed[name] = {f"{name}_blocks": blocks, f"{name}_scales": scales}
        elif name.endswith("bias"):
            weight.data.normal_(std=0.2)
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    stored = {key: each.clone() for name in tensors for key, each in packed.get(name, {name: tensors[name]}).items()}
    save_file(stored, folder / "model.safetensors")


def keep_results(name, model, path):
    """Unequal prompts, and then the same in each other's places, so that a cache left behind would show."""
    _, _, config, length = CASES[name]
    ids = torch.randint(2, 96, (2, length), generator=torch.Generator().manual_seed(1))
    mask = (torch.arange(length) >= torch.tensor([[0], [length - 10]])).long()
    turns = [[0, 1], [1, 0], *([[0]] if "decoder_batch_sizes" in config else [])]
    options = {"max_new_tokens": 10, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    outputs = [model.generate((ids * mask)[rows], attention_mask=mask[rows], **options) for rows in turns]
    np.savez(
        path,
        tokens=torch.cat([each.sequences for each in outputs]),
        logits=torch.cat([torch.stack(each.logits, 1) for each in outputs]),
    )


def save(name, folder):
    family, sizes, config, _ = CASES[name]
    torch.manual_seed(0)
    kind = getattr(hf, f"{family}ForCausalLM")
    original = kind(kind.config_class(**SIZES | sizes)).eval()
    if name == "gpt_oss":
        quantise_experts(original, folder / "source")
    else:
        original.save_pretrained(folder / "source")
    keep_results(name, original, folder / "expected.npz")
    compiled = getattr(rbln, f"RBLN{family}ForCausalLM").from_pretrained(
        str(folder / "source"), export=True, rbln_config=dict(config), dtype=torch.float32
    )
    compiled.save_pretrained(folder / "compiled")


def load(name, folder):
    family, _, config, _ = CASES[name]
    path = folder / "compiled"
    if "kvcache_partition_len" in config:
        sys.argv[1:] = ["--model-id", str(path), "--set-kvcache-num-blocks", str(RESIZED_BLOCKS)]
        sys.argv += ["--output-dir", str(path := folder / "resized")]
        cli.main()
    model = getattr(rbln, f"RBLN{family}ForCausalLM").from_pretrained(str(path), export=False)
    keep_results(name, model, folder / "actual.npz")
    positions = torch.full((2, 1), CONTEXT, dtype=torch.int32)
    with tilecast.record() as step:
        model.decoder(input_ids=torch.tensor([[5], [6]]), cache_position=positions, position_ids=positions)
    figures = {
        "summary": step.summary(),
        "link_bytes": sum(each["bytes"] for each in step.commands() if each["kind"] == "External HDMA"),
        "blocks": model.rbln_config.kvcache_num_blocks,
        "caches": model.compiled_models[0].exp_get_dram_tensor_sizes(),
    }
    (folder / "step.json").write_text(json.dumps(figures))


def main(step, root, *names):
    for name in names or CASES:
        folder = Path(root) / name
        folder.mkdir(parents=True, exist_ok=True)
        try:
            {"save": save, "load": load}[step](name, folder)
        except Exception:
            (folder / f"{step}.error").write_text(traceback.format_exc())


if __name__ == "__main__":
    main(*sys.argv[1:])
