"""Real-size models whose ops are small, so that start-ups and repeated fetches count. For tests and benchmarks."""

from pathlib import Path

import numpy as np

import tilecast
from real_models import Workload, _example_images, _exported, _image_workload, _tokens, minilm, resnet50
from released_targets import REBEL100


def _build_swin_t():
    import torchvision

    return torchvision.models.swin_t(), (_example_images(1),)


def _build_dinov2_small():
    import transformers

    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=224, patch_size=14)
    return transformers.Dinov2Model(config), (_example_images(1),)


def _build_lstm():
    import torch

    return torch.nn.LSTM(512, 512, 2), (torch.zeros(100, 1, 512),)


def _quantised_minilm_path():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


LSTM = Workload(
    lambda: _exported("lstm-2x512", _build_lstm, ["x"], None),
    lambda seed: {"x": np.random.default_rng(seed).standard_normal((100, 1, 512), np.float32)},
)
QUANTISED_MINILM = Workload(_quantised_minilm_path, lambda seed: _tokens(1, 128, seed))
SWIN_T = _image_workload("swin-t", _build_swin_t, None)
DINOV2_SMALL = _image_workload("dinov2-small", _build_dinov2_small, None)


def _summary(workload, target):
    return tilecast.profile(workload.compile(target)).summary()


def _traffic(workload):
    summary = _summary(workload, "atom")
    return summary, summary["dram_bytes"] / summary["compulsory_bytes"]


def _against_floats():
    summary = _summary(QUANTISED_MINILM, "atom")
    return summary, summary["device_us"] / _summary(minilm(), "atom")["device_us"]


def _start_ups(workload):
    summary = _summary(workload, REBEL100)
    return summary, summary["split"]["sync_us"] / summary["device_us"]


def _more_lanes():
    """On one engine with a large array, as a TPU has."""
    array = {"clusters": 1, "engines_per_cluster": 1, "engine.mac_depth": 128, "engine.mac_columns": 256}
    rates = {"dram.gb_per_s": 820, "engine.port_gb_per_s": 4000, "engine.scratchpad_kib": 1024}
    few, many = (
        _summary(resnet50(batch=8), tilecast.target("atom", {**array, **rates, "engine.vector_lanes": lanes}))
        for lanes in (1024, 4096)
    )
    return many, many["device_us"] / few["device_us"]


# Name, what is measured, the function that gives a summary and that figure, and its goal.
CASES = (
    ("LSTM of 2 x 512, 100 steps", "DRAM / compulsory", lambda: _traffic(LSTM), 1.1),
    ("MiniLM, quantised dynamically", "Time / the float model's", _against_floats, 1.5),
    ("MiniLM, 128 tokens", "Start-up and sync / time", lambda: _start_ups(minilm()), 1 / 3),
    ("DINOv2-small", "Start-up and sync / time", lambda: _start_ups(DINOV2_SMALL), 1 / 3),
    ("Swin-T", "Start-up and sync / time", lambda: _start_ups(SWIN_T), 1 / 3),
    ("ResNet-50, batch 8, one wide engine", "Time with 4,096 lanes / 1,024", _more_lanes, 1.03),
)
