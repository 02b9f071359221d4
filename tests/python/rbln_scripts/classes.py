"""Tiny seeded models through optimum-rbln: `classes.py save FOLDER [NAME...]`, then `load` in a new process.

Saving leaves each model's results from transformers or diffusers in NAME/expected.npz. Loading leaves those of the
compiled model in NAME/actual.npz, and its simulated summary in NAME/summary.json.
"""

import contextlib
import json
import sys
import traceback
from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers as hf
from optimum import rbln
from transcribe import transcribe

import tilecast

LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
HALVES = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
HALVES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.3}
GREEDY = {"max_new_tokens": 6, "do_sample": False, "num_beams": 1, "return_dict_in_generate": True}


def padded_text(length=16):
    mask = (torch.arange(length) < torch.tensor([[length], [length - 5]])).long()
    return {"input_ids": torch.randint(4, 90, (2, length)) * mask + (1 - mask), "attention_mask": mask}


def two_segments():
    return padded_text() | {"token_type_ids": (torch.arange(16) > 6).long().repeat(2, 1)}


def logits_for(make_inputs):
    return lambda model: {"logits": model(**make_inputs()).logits}


def generated(model, **inputs):
    """Twice, with other inputs, so that a cache which the first left behind would show."""
    results = {}
    for turn in range(2):
        output = model.generate(
            **{name: each.roll(turn, 0) for name, each in inputs.items()}, **GREEDY, output_logits=True
        )
        results |= {f"tokens_{turn}": output["sequences"][:, -6:], f"logits_{turn}": torch.stack(output["logits"])}
    return results


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=96, max_position_embeddings=16, initializer_range=0.2, **LAYERS))


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10)
    return hf.ResNetForImageClassification(config)


def vit():
    config = hf.ViTConfig(image_size=32, patch_size=8, num_labels=10, initializer_range=0.2, **LAYERS)
    return hf.ViTForImageClassification(config)


def wav2vec2():
    convolutions = {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(initializer_range=0.2, **convolutions, **positions, **LAYERS))


def whisper():
    tokens = {"vocab_size": 96, "pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 2, "decoder_start_token_id": 3}
    sizes = {"num_mel_bins": 8, "max_source_positions": 32, "max_target_positions": 64}
    return hf.WhisperForConditionalGeneration(hf.WhisperConfig(begin_suppress_tokens=None, **tokens, **sizes, **HALVES))


def t5():
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    return hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=96, decoder_start_token_id=0, **sizes))


def bart():
    return hf.BartForConditionalGeneration(hf.BartConfig(vocab_size=96, max_position_embeddings=64, **HALVES))


def stable_diffusion():
    widths = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        attention_head_dim=2,
        **widths,
    )
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {token: at for at, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    text = hf.CLIPTextConfig(vocab_size=64, max_position_embeddings=16, bos_token_id=0, eos_token_id=1, **LAYERS)
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(sample_size=16, **blocks, **widths).eval(),
        text_encoder=hf.CLIPTextModel(text).eval(),
        tokenizer=hf.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=16),
        unet=unet.eval(),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def painted(pipeline):
    seed = torch.Generator().manual_seed(0)
    return {"image": pipeline("a red fox", num_inference_steps=2, generator=seed, output_type="pt").images}


def translated(model):
    return generated(model, **padded_text())


IMAGES = logits_for(lambda: {"pixel_values": torch.randn(2, 3, 32, 32)})
TEXTS = {"batch_size": 2, "enc_max_seq_len": 32, "dec_max_seq_len": 64}
# How to make the model, its rbln_config, and how to use it.
CASES = {
    "BertForMaskedLM": (bert, {"batch_size": 2, "max_seq_len": 16}, logits_for(two_segments)),
    "ResNetForImageClassification": (resnet, {"batch_size": 2, "image_size": 32}, IMAGES),
    "ViTForImageClassification": (vit, {"batch_size": 2, "npu": "RBLN-CR03"}, IMAGES),
    "Wav2Vec2ForCTC": (wav2vec2, {"max_seq_len": 400}, logits_for(lambda: {"input_values": torch.randn(1, 400)})),
    "WhisperForConditionalGeneration": (
        whisper,
        {"batch_size": 2},
        lambda model: generated(model, input_features=torch.randn(2, 8, 64)),
    ),
    "T5ForConditionalGeneration": (t5, TEXTS, translated),
    "BartForConditionalGeneration": (bart, TEXTS, translated),
    "StableDiffusionPipeline": (stable_diffusion, {}, painted),
}


def keep_results(name, model, path):
    torch.manual_seed(1)
    with torch.no_grad():
        np.savez(path, **{key: each.numpy() for key, each in CASES[name][2](model).items()})


def save(name, folder):
    make, config, _ = CASES[name]
    torch.manual_seed(0)
    make().save_pretrained(folder / "source")
    original = getattr(diffusers if name.endswith("Pipeline") else hf, name).from_pretrained(folder / "source")
    keep_results(name, original, folder / "expected.npz")
    compiled = getattr(rbln, f"RBLN{name}").from_pretrained(
        str(folder / "source"), export=True, rbln_config=dict(config)
    )
    compiled.save_pretrained(folder / "compiled")


def load(name, folder):
    model = getattr(rbln, f"RBLN{name}").from_pretrained(str(folder / "compiled"), export=False)
    with tilecast.record() as timing:
        keep_results(name, model, folder / "actual.npz")
    (folder / "summary.json").write_text(json.dumps(timing.summary()))


@contextlib.contextmanager
def keeping_error(folder, step):
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except Exception:
        (folder / f"{step}.error").write_text(traceback.format_exc())


def main(step, root, *names):
    for name in names or CASES:
        with keeping_error(Path(root) / name, step) as folder:
            {"save": save, "load": load}[step](name, folder)
    if step == "load" and not names:  # here, since another process would import everything again
        with keeping_error(Path(root) / "whisper-tiny", step) as folder:
            transcribe(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
