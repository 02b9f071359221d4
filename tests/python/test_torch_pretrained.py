"""Folders that transformers and timm wrote give what those libraries compute."""

import json

import numpy as np
import pytest
import torch
import transformers

import tilecast
from command_line import run_python

pytestmark = pytest.mark.models

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
WAVES = {"conv_dim": [8, 8], "conv_kernel": [10, 8], "conv_stride": [40, 40], "num_conv_pos_embedding_groups": 2}
SEQUENCES = {"vocab_size": 50, "d_model": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
HALVES = {
    f"{half}_{key}": size
    for half in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
}
TOKENS = {"input_ids": (1, 128), "attention_mask": (1, 128)}


def saved(folder, name, **settings):
    torch.manual_seed(0)
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**settings)).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.normal_(0, 0.2)
    model.save_pretrained(folder)
    return model


def seeded(ports, seed=0):
    torch.manual_seed(seed)
    inputs = {
        port.name: torch.randn(port.shape) if port.dtype.kind == "f" else torch.randint(3, 50, port.shape)
        for port in ports
    }
    if "attention_mask" in inputs:
        inputs["attention_mask"] = torch.ones_like(inputs["attention_mask"])
        inputs["attention_mask"][:, -2 - seed :] = 0
    return inputs | ({"token_type_ids": inputs["token_type_ids"] % 2} if "token_type_ids" in inputs else {})


@pytest.mark.parametrize(
    ("name", "settings", "shapes"),
    [
        ("BertForTokenClassification", {"vocab_size": 50}, TOKENS | {"token_type_ids": (1, 128)}),
        ("ViTForImageClassification", {"image_size": 48}, {"pixel_values": (1, 3, 48, 48)}),
        ("Wav2Vec2ForCTC", WAVES, {"input_values": (1, 80000)}),
    ],
)
def test_a_model_of_one_pass(tmp_path, name, settings, shapes):
    model = saved(tmp_path, name, **SMALL, **settings)
    executable = tilecast.compile(tmp_path, precision="f32")
    assert {port.name: tuple(port.shape) for port in executable.inputs} == shapes
    inputs = seeded(executable.inputs)
    np.testing.assert_allclose(tilecast.Runtime(executable).run(inputs)[0], model(**inputs).logits, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "settings", "shapes"),
    [
        ("T5ForConditionalGeneration", {"d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2}, {"sequence": 9}),
        ("WhisperForConditionalGeneration", {**HALVES, "max_source_positions": 20}, {"batch": 2}),
    ],
)
def test_an_encoder_decoder_keeps_its_caches(tmp_path, name, settings, shapes):
    model = saved(tmp_path, name, **SEQUENCES, **settings)
    executable = tilecast.compile(tmp_path, precision="f32", shapes=shapes | {"prompt": 2, "max_len": 5}, host="never")
    assert executable.entries == ["start", "step"]
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable)
    for job in range(2):
        inputs = seeded(executable.inputs, job)
        more = torch.randint(3, 50, (len(inputs["decoder_input_ids"]), 3))
        logits = runtime.run(inputs) + [runtime.run(ids, entry="step")[0] for ids in more.split(1, 1)]
        inputs["decoder_input_ids"] = torch.cat([inputs["decoder_input_ids"], more], 1)
        np.testing.assert_allclose(torch.cat(logits, 1), model(**inputs).logits, atol=2e-4)
    with pytest.raises(tilecast.RunError):
        runtime.run(more[:, :1], entry="step")
    with pytest.raises(tilecast.InputError, match="only 'batch' has buckets"):
        tilecast.compile(tmp_path, buckets={"max_len": [4, 8]})


def test_a_model_of_timm(tmp_path):
    import timm

    model = timm.create_model("test_resnet").eval().requires_grad_(False)
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    executable = tilecast.compile(tmp_path, precision="f32", shapes={"height": 32})
    image = torch.randn(1, 3, 32, model.pretrained_cfg["input_size"][2])
    np.testing.assert_allclose(tilecast.Runtime(executable).run(image)[0], model(image), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "remote code"),
        ({"architectures": ["Mine"], "auto_map": {"AutoModel": "mine.Mine"}}, "remote code"),
        ({"num_hidden_layers": 2}, "lacks tensors .* 'encoder.layer.1"),
        ({"intermediate_size": 64}, r"is \[48\], but its config.json calls for \[64\]"),
    ],
)
def test_what_cannot_be_built_from_the_librarys_classes_is_refused(tmp_path, change, message):
    saved(tmp_path, "BertModel", vocab_size=50, **SMALL)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_profile_of_a_name_on_the_hub_prints_its_inputs(tmp_path):
    printed = run_python("-m", "tilecast", "profile", "facebook/dinov2-small", cwd=tmp_path).stdout
    assert printed.startswith("facebook/dinov2-small (Dinov2Model) takes pixel_values: float32[1, 3, 224, 224]")
    assert "Latency" in printed


def test_a_name_on_the_hub():
    name = "facebook/dinov2-small"
    executable = tilecast.compile(name, shapes={"height": 56, "width": 70})
    inputs = seeded(executable.inputs)
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state.detach()
    hidden, _ = tilecast.Runtime(executable).run(inputs)
    assert (hidden - expected).norm() / expected.norm() < 0.02
