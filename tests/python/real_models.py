"""Real-size ONNX models and their inputs, for the tests and the benchmarks. Each is exported once, to a cache."""

import hashlib
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import diffusion
import tilecast
from released_targets import REBEL100
from tilecast._compile import compile_graph, import_model
from tilecast._demo.data import seeded_images

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilecast" / "models"
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def _exported(name, build, input_names, dynamic_axes):
    """The cached file, made again if the function that builds the model has changed."""
    path, stamp = CACHE / f"{name}.onnx", CACHE / f"{name}.stamp"
    recipe = hashlib.sha256((inspect.getsource(build) + repr(dynamic_axes)).encode()).hexdigest()
    if path.exists() and stamp.exists() and stamp.read_text() == recipe:
        return path
    import torch

    torch.manual_seed(0)
    module, example = build()
    dynamic_shapes = tuple(dynamic_axes for _ in example)
    program = torch.onnx.export(
        module.eval(), example, input_names=input_names, dynamic_shapes=dynamic_shapes, verbose=False
    )
    CACHE.mkdir(parents=True, exist_ok=True)
    partial = CACHE / f"{name}.{os.getpid()}.onnx"
    program.save(partial, external_data=False)
    partial.replace(path)
    stamp.write_text(recipe)
    return path


def _example_images(count=2):
    import torch

    return torch.from_numpy(seeded_images(count, seed=100))


def _build_resnet50():
    import transformers

    return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), (_example_images(),)


def _build_mobilenetv2():
    import torch
    import torchvision

    model = torchvision.models.mobilenet_v2()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            # Keeps most units on the linear part of their ReLU6, or else 52 seeded layers magnify rounding.
            torch.nn.init.uniform_(layer.bias, 0.5, 1.5)
    for block in model.features:
        if getattr(block, "use_res_connect", False):
            torch.nn.init.constant_(block.conv[-1].weight, 0.2)
    with torch.no_grad():
        model.train()(_example_images(8))
    return model, (_example_images(),)


def _build_vgg19():
    import torchvision

    return torchvision.models.vgg19(), (_example_images(),)


def _build_bert_base():
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")

        def forward(self, input_ids, attention_mask, token_type_ids):
            result = self.bert(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
            return result.last_hidden_state, result.pooler_output

    return Encoder(), tuple(torch.from_numpy(array) for array in _tokens(2, 16, seed=100).values())


def _minilm_path():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _tokens(batch, length, seed):
    """Two segments of random words, then padding: a quarter of the first row, and more in later ones."""
    rng = np.random.default_rng(seed)
    position = np.arange(length)
    used = np.maximum(3 * length // 4 - 3 * np.arange(batch)[:, None], 4)
    mask = position < used
    ids = rng.integers(1000, 30000, (batch, length))
    ids[:, 0] = 101
    ids[position == used - 1] = 102
    arrays = (ids * mask, mask, mask & (position >= used // 2))
    return {name: array.astype(np.int64) for name, array in zip(TOKEN_INPUTS, arrays, strict=True)}


@dataclass(frozen=True)
class Workload:
    """A model at one size. `path` exports or downloads it on first use."""

    path: Callable[[], Path]
    inputs: Callable[[int], dict[str, np.ndarray]]  # by seed

    @property
    def shapes(self):
        return {name: array.shape for name, array in self.inputs(0).items()}

    def compile(self, target, **options):
        return tilecast.compile(self.path(), target, shapes=self.shapes, **options)


@dataclass(frozen=True)
class TimedWorkload:
    """A model that is only timed, which spares its export, or the packing of its weights."""

    make_graph: Callable[[], object]

    def compile(self, target, **options):
        return compile_graph(self.make_graph, target, timing_only=True, **options)


def _torchvision_workload(name):
    def make_graph():
        import torch
        import torchvision

        torch.manual_seed(0)
        model = getattr(torchvision.models, name)().eval()
        # Biases start as zeros, which would be folded away.
        for key, parameter in model.named_parameters():
            if key.endswith("bias"):
                torch.nn.init.uniform_(parameter, -0.5, 0.5)
        return import_model(model, None, (_example_images(1),))

    return TimedWorkload(make_graph)


def _large_resnet50(height, width):
    return TimedWorkload(lambda: import_model(resnet50().path(), {"image": (1, 3, height, width)}, None))


def diffusion_unet():
    return TimedWorkload(lambda: import_model(diffusion.write_unet(diffusion.Config(), CACHE / "unet"), None, None))


def _image_workload(name, build, dynamic_axes, batch=1, size=224):
    return Workload(
        lambda: _exported(name, build, ["image"], dynamic_axes),
        lambda seed: {"image": seeded_images(batch, seed, size)},
    )


def resnet50(batch=1, size=224):
    return _image_workload("resnet50", _build_resnet50, {0: "batch", 2: "height", 3: "width"}, batch, size)


def mobilenetv2():
    return _image_workload("mobilenetv2", _build_mobilenetv2, {0: "batch"})


def vgg19():
    return _image_workload("vgg19", _build_vgg19, {0: "batch"})


def bert_base(tokens, batch=1):
    return Workload(
        lambda: _exported("bert-base", _build_bert_base, list(TOKEN_INPUTS), {0: "batch", 1: "sequence"}),
        lambda seed: _tokens(batch, tokens, seed),
    )


def minilm(tokens=128, batch=1):
    return Workload(_minilm_path, lambda seed: _tokens(batch, tokens, seed))


_TINY_SRAM = tilecast.target("atom", {"engine.scratchpad_kib": 64, "shared_memory.size_kib": 512})
# Name, workload, target, and the goals for device_us / reference_us and for dram_bytes / compulsory_bytes.
SCHEDULES = (
    ("ResNet-50, batch 1", resnet50(), "atom", 1.35, 1.05),
    ("ResNet-50, batch 8", resnet50(batch=8), "atom", 1.35, 1.05),
    ("BERT-base, 384 tokens", bert_base(384), "atom", 1.3, 1.05),
    ("VGG-19, batch 1", vgg19(), "atom", 1.6, 1.05),
    ("ResNet-50, batch 32", resnet50(batch=32), "atom", 1.35, 1.3),
    ("ResNet-50, 1024 x 1024", resnet50(size=1024), "atom", 1.4, 2),
    ("ResNet-50, 1536 x 2048", _large_resnet50(1536, 2048), "atom", 1.4, 2.5),
    ("ResNet-50, 64 KiB scratchpads, 512 KiB shared", resnet50(), _TINY_SRAM, 4, None),
    ("Stable Diffusion 1.5's UNet", diffusion_unet(), "atom", 1.25, 1.05),
    ("EfficientNet-B0", _torchvision_workload("efficientnet_b0"), "atom", 3.3, 1.05),
    ("MobileNetV3-Large", _torchvision_workload("mobilenet_v3_large"), "atom", 2.2, 1.05),
    ("BERT-base, 384 tokens, batch 8", bert_base(384, batch=8), REBEL100, 1.8, None),
)
