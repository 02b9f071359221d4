"""The denoising UNet of a latent diffusion model, as an ONNX file built from a config, with seeded weights."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Config:
    """The defaults are the sizes of Stable Diffusion 1.5."""

    widths: tuple[int, ...] = (320, 640, 1280, 1280)
    blocks: int = 2
    heads: int = 8
    groups: int = 32
    size: int = 64
    batch: int = 1
    text_tokens: int = 77
    text_width: int = 768

    @property
    def shapes(self):
        return {
            "latents": (self.batch, 4, self.size, self.size),
            "time": (self.batch, self.widths[0]),
            "text": (self.batch, self.text_tokens, self.text_width),
        }

    def inputs(self, seed):
        rng = np.random.default_rng(seed)
        return {name: rng.standard_normal(shape, np.float32) for name, shape in self.shapes.items()}


class _Builder:
    """Weights are overlapping windows of a few files of noise, one for each scale, so the model takes little disk."""

    def __init__(self, config):
        self.config, self.nodes, self.constants, self.noise = config, [], [], {}

    def op(self, kind, *inputs, **attributes):
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, values, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, fan_in=1):
        start, count, halvings = 16 * len(self.constants), math.prod(shape), math.ceil(math.log(fan_in, 4))
        self.noise[halvings] = max(self.noise.get(halvings, 0), start + count)
        tensor = TensorProto(name=f"c{len(self.constants)}", dims=shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": f"noise{halvings}", "offset": 4 * start, "length": 4 * count}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.constants.append(tensor)
        return tensor.name

    def reshape(self, x, *shape):
        return self.op("Reshape", x, self.constant([self.config.batch, *shape]))

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def conv(self, x, inputs, outputs, taps=3, stride=1):
        weights = self.weights(outputs, inputs, taps, taps, fan_in=inputs * taps**2)
        return self.op("Conv", x, weights, self.weights(outputs), pads=[taps // 2] * 4, strides=[stride] * 2)

    def linear(self, x, inputs, outputs, bias=True):
        y = self.op("MatMul", x, self.weights(inputs, outputs, fan_in=inputs))
        return self.op("Add", y, self.weights(outputs)) if bias else y

    def group_norm(self, x, width):
        return self.op("GroupNormalization", x, self.weights(width), self.weights(width), num_groups=self.config.groups)

    def layer_norm(self, x, width):
        return self.op("LayerNormalization", x, self.weights(width), self.weights(width))

    def residual(self, x, time, inputs, outputs):
        y = self.conv(self.silu(self.group_norm(x, inputs)), inputs, outputs)
        y = self.op("Add", y, self.reshape(self.linear(time, 4 * self.config.widths[0], outputs), outputs, 1, 1))
        y = self.conv(self.silu(self.group_norm(y, outputs)), outputs, outputs)
        return self.op("Add", y, x if inputs == outputs else self.conv(x, inputs, outputs, taps=1))

    def attention(self, x, width, context, context_width):
        head_width = width // self.config.heads

        def heads(source, inputs, order):
            projected = self.reshape(self.linear(source, inputs, width, bias=False), -1, self.config.heads, head_width)
            return self.op("Transpose", projected, perm=order)

        scores = self.op("MatMul", heads(x, width, [0, 2, 1, 3]), heads(context, context_width, [0, 2, 3, 1]))
        shares = self.op("Softmax", self.op("Mul", scores, self.constant(head_width**-0.5, np.float32)))
        y = self.op("MatMul", shares, heads(context, context_width, [0, 2, 1, 3]))
        return self.linear(self.reshape(self.op("Transpose", y, perm=[0, 2, 1, 3]), -1, width), width, width)

    def transformer(self, image, width, size):
        x = self.conv(self.group_norm(image, width), width, width, taps=1)
        x = self.reshape(self.op("Transpose", x, perm=[0, 2, 3, 1]), -1, width)
        normed = self.layer_norm(x, width)
        x = self.op("Add", x, self.attention(normed, width, normed, width))
        x = self.op("Add", x, self.attention(self.layer_norm(x, width), width, "text", self.config.text_width))
        both = self.linear(self.layer_norm(x, width), width, 8 * width)
        value, gate = (
            self.op("Slice", both, *(self.constant([n]) for n in (at, at + 4 * width, 2))) for at in (0, 4 * width)
        )
        x = self.op("Add", x, self.linear(self.op("Mul", value, self.op("Gelu", gate)), 4 * width, width))
        x = self.op("Transpose", self.reshape(x, size, size, width), perm=[0, 3, 1, 2])
        return self.op("Add", image, self.conv(x, width, width, taps=1))

    def unet(self):
        widths, blocks, size = self.config.widths, self.config.blocks, self.config.size
        width, last = widths[0], len(widths) - 1
        time = self.silu(self.linear(self.silu(self.linear("time", width, 4 * width)), 4 * width, 4 * width))
        x = self.conv("latents", 4, width)
        skips = [(x, width)]
        for level, outputs in enumerate(widths):
            for _ in range(blocks):
                x, width = self.residual(x, time, width, outputs), outputs
                x = self.transformer(x, width, size) if level < last else x
                skips.append((x, width))
            if level < last:
                x, size = self.conv(x, width, width, stride=2), size // 2
                skips.append((x, width))
        x = self.residual(self.transformer(self.residual(x, time, width, width), width, size), time, width, width)
        for level, outputs in reversed(list(enumerate(widths))):
            for _ in range(blocks + 1):
                skip, more = skips.pop()
                x, width = self.residual(self.op("Concat", x, skip, axis=1), time, width + more, outputs), outputs
                x = self.transformer(x, width, size) if level < last else x
            if level > 0:
                doubled = self.op("Resize", x, "", self.constant([1, 1, 2, 2], np.float32), mode="nearest")
                x, size = self.conv(doubled, width, width), size * 2
        return self.conv(self.silu(self.group_norm(x, width)), width, 4)


def write_unet(config: Config, folder: Path) -> Path:
    builder = _Builder(config)
    result = builder.unet()
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in config.shapes.items()]
    outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, config.shapes["latents"])]
    graph = helper.make_graph(builder.nodes, "unet", inputs, outputs, builder.constants)
    folder.mkdir(parents=True, exist_ok=True)
    for halvings, count in builder.noise.items():
        noise = np.random.default_rng(halvings).random(count, np.float32)
        ((noise - 0.5) * 2.0 ** (1 - halvings)).tofile(folder / f"noise{halvings}")
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), folder / "unet.onnx"
    )
    return folder / "unet.onnx"
