"""Well-known architectures, shallow and on small inputs, with seeded weights that keep every layer's signal alive."""

import hashlib
import os
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn
from torchvision import models, ops
from torchvision.models.segmentation.deeplabv3 import DeepLabHead, DeepLabV3

from real_models import CACHE
from tilecast._demo.data import seeded_images

MIN_SCORE = 0.4
CLASSES, VOCABULARY, TOKENS = 40, 200, 24


def _resnet(**options):
    return models.ResNet(models.resnet.Bottleneck, [1, 2, 1, 1], CLASSES, width_per_group=16, **options)


def _efficientnet():
    stages = [(1, 3, 1, 32, 16, 1), (6, 3, 2, 16, 24, 2), (6, 5, 2, 24, 40, 2), (6, 3, 2, 40, 80, 1)]
    return models.EfficientNet([models.efficientnet.MBConvConfig(*stage) for stage in stages], 0.2, num_classes=CLASSES)


def _convnext():
    stages = [(32, 64, 1), (64, 96, 2), (96, None, 1)]
    return models.ConvNeXt(
        [models.convnext.CNBlockConfig(*each) for each in stages], layer_scale=0.5, num_classes=CLASSES
    )


def _deeplab():
    trunk = _resnet(replace_stride_with_dilation=[False, True, True])
    return DeepLabV3(models._utils.IntermediateLayerGetter(trunk, {"layer2": "out"}), DeepLabHead(512, 21, (2, 4, 6)))


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64)):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 3, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(*(layer for width in (inputs, outputs) for layer in _conv_unit(width, outputs)))

    def forward(self, image):
        levels = [self.down[0](image)]
        for block in self.down[1:]:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([levels.pop(), up(x)], 1))
        return self.head(x)


def _conv_unit(inputs, outputs, stride=1, activation=nn.ReLU):
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation(inplace=True)


class Detector(nn.Module):
    """As YOLO: a pyramid of features, a head on each level, and boxes that are decoded in place and then suppressed."""

    def __init__(self):
        super().__init__()
        self.stem = self.stage((3, 16, 2), (16, 32, 2), (32, 32, 2))
        self.deep = self.stage((32, 64, 2), (64, 32, 1))
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.neck = self.stage((96, 32, 1))
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 + 3, 1) for width in (32, 64))

    @staticmethod
    def stage(*units):
        return nn.Sequential(*(layer for unit in units for layer in _conv_unit(*unit, activation=nn.SiLU)))

    @staticmethod
    def decode(raw, stride):
        cells = (raw - torch.tensor([0, 0, 0, 0, 3, 3, 3])[:, None, None]).sigmoid().permute(0, 2, 3, 1).clone()
        rows, columns = torch.meshgrid(*map(torch.arange, raw.shape[2:]), indexing="ij")
        cells[..., :2] = (cells[..., :2] * 2 - 0.5 + torch.stack([columns, rows], -1)) * stride
        cells[..., 2:4] = (cells[..., 2:4] * 2) ** 2 * 8 * stride
        return cells.flatten(0, 2)

    def forward(self, image):
        fine = self.stem(image)
        coarse = self.deep(fine)
        coarse = torch.cat([coarse, self.pool(coarse)], 1)
        fine = self.neck(torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1))
        cells = torch.cat([self.decode(self.heads[0](fine), 8), self.decode(self.heads[1](coarse), 16)])
        scores, classes = cells[:, 4:].max(1)
        boxes = torch.cat([cells[:, :2] - cells[:, 2:4] / 2, cells[:, :2] + cells[:, 2:4] / 2], 1)
        found = torch.cat([boxes, scores[:, None], classes[:, None].float()], 1)[scores > MIN_SCORE]
        return cells, found[ops.nms(found[:, :4], found[:, 4], 0.2)[:3]]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 32)
        self.lstm = nn.LSTM(32, 48, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(96, CLASSES)

    def forward(self, ids):
        outputs, (hidden, memory) = self.lstm(self.embedding(ids))
        return self.head(outputs), hidden, memory


class Text(nn.Module):
    """Both exporters want positional inputs and plain outputs."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).to_tuple()


def _bert():
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    return Text(transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **sizes)))


def _gpt2():
    sizes = {"n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
    return Text(transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=VOCABULARY, use_cache=False, **sizes)))


def _t5_encoder():
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    # With fused attention, PyTorch's own ONNX exporter fails on T5.
    config = transformers.T5Config(vocab_size=VOCABULARY, attn_implementation="eager", **sizes)
    return Text(transformers.T5EncoderModel(config))


def _whisper_encoder():
    sizes = {"d_model": 64, "encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 128}
    config = transformers.WhisperConfig(max_source_positions=50, **sizes)
    return transformers.models.whisper.modeling_whisper.WhisperEncoder(config)


def _images(seed, count=1):
    return (torch.from_numpy(seeded_images(count, seed, 64)),)


def _scenes(seed, count=1):
    """In image 149 some boxes are suppressed, and no score or overlap is so near another that rounding could decide."""
    return _images(149 if seed == 1 else seed, count)


def _ids(seed, count=2):
    return (torch.from_numpy(np.random.default_rng(seed).integers(0, VOCABULARY, (count, TOKENS))),)


def _padded_ids(seed, count=2):
    return *_ids(seed, count), (torch.arange(TOKENS) < TOKENS - 1 - seed - torch.arange(count)[:, None]).long()


def _spectrograms(seed, count=1):
    return (torch.from_numpy(np.random.default_rng(seed).standard_normal((count, 80, 100), np.float32)),)


# Each with its inputs by seed. Swin's images need padding to fill its windows.
MODELS = {
    "resnet": (_resnet, _images),
    "efficientnet": (_efficientnet, _images),
    "convnext": (_convnext, _images),
    "densenet": (lambda: models.DenseNet(16, (2, 3, 2), 32, num_classes=CLASSES), _images),
    "vit": (lambda: models.VisionTransformer(64, 16, 2, 4, 64, 128, num_classes=CLASSES), _images),
    "swin": (lambda: models.SwinTransformer([4, 4], 32, [2, 2], [2, 4], [7, 7], num_classes=CLASSES), _images),
    "deeplabv3": (_deeplab, _images),
    "unet": (UNet, _images),
    "detector": (Detector, _scenes),
    "bert": (_bert, _padded_ids),
    "gpt2": (_gpt2, _padded_ids),
    "whisper_encoder": (_whisper_encoder, _spectrograms),
    "t5_encoder": (_t5_encoder, _padded_ids),
    "lstm": (Tagger, _ids),
}


def _seed_weights(module):
    """Some weights start as zeros or ones, or so small that their layer could be missing without a test's noticing."""
    for name, weight in module.named_parameters():
        if weight.dim() == 1:
            weight.uniform_(0.7, 1.3) if name.endswith("weight") else weight.normal_(0, 0.2)
        elif "relative" in name:
            weight.normal_()
        elif not name.endswith(("layer_scale", ".q.weight")):  # T5's queries carry the attention's scale
            weight.normal_(0, weight[0].numel() ** -0.5)


def _calibrate(module, inputs):
    """Sets each batch norm's statistics to those of its input."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
        norm.bias += 0.5  # with half their units off, seeded layers magnify rounding as trained ones do not
        norm.train()
    if norms:
        module(*inputs)


def build(name):
    """The module, and its inputs by seed."""
    make, inputs = MODELS[name]
    torch.manual_seed(0)
    module = make().eval()
    with torch.no_grad():
        _seed_weights(module)
        _calibrate(module, inputs(100, 16))
    return module.eval(), inputs


def exported_to_onnx(name, module, examples, *, dynamo):
    """The cached file, made again if this file or a library has changed."""
    recipe = Path(__file__).read_bytes() + repr([torch.__version__, transformers.__version__, dynamo]).encode()
    path = CACHE / "small" / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.onnx")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(module, examples, partial, dynamo=dynamo, external_data=False, verbose=False)
        partial.replace(path)
    return path
