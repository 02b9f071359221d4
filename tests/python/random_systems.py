"""Seeded models and targets, for the properties that every schedule must have."""

import itertools
import random

import numpy as np

import tilecast
from small_models import Builder


class _Blank(Builder):
    """Times do not depend on the weights, and these are quick to make."""

    def random(self, *shape, fan_in=1):
        return np.full(shape, 0.5 / fan_in, np.float32)


def _convolutions(net, draw):
    size, channels = draw.choice([14, 28, 40, 56, 112]), draw.choice([3, 24, 64, 128])
    x = net.input("x", (draw.choice([1, 1, 2, 8]), channels, size, size))
    for _ in range(draw.randint(3, 6)):
        kind, outputs = draw.choice(["plain", "plain", "residual", "depthwise", "pool"]), draw.choice([32, 64, 96, 256])
        if kind == "plain":
            x, channels = net.conv(x, channels, outputs, draw.choice([1, 3]), draw.choice([1, 1, 2])), outputs
        elif kind == "residual":
            x = net.op("Add", x, net.conv(net.op("Relu", net.conv(x, channels, outputs, 1)), outputs, channels, 3))
        elif kind == "depthwise":
            x = net.conv(x, channels, channels, draw.choice([3, 5]), group=channels)
        else:
            x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        x = net.op("Relu", x)
    return net.op("GlobalAveragePool", x)


def _encoder(net, draw):
    batch, tokens = draw.choice([1, 1, 4]), draw.choice([32, 77, 128, 197, 384])
    heads, width = draw.choice([2, 6, 8]), draw.choice([32, 64])
    size = heads * width
    x = net.input("x", (batch, tokens, size))

    def split(y, order):
        return net.op("Transpose", net.op("Reshape", y, [batch, tokens, heads, width]), perm=order)

    for _ in range(draw.randint(1, 2)):
        normal = net.layer_norm(x, size)
        q, k, v = (split(net.linear(normal, size, size), order) for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        mixed = net.op("MatMul", net.op("Softmax", net.op("MatMul", q, k)), v)
        merged = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, tokens, size])
        x = net.op("Add", x, net.linear(merged, size, size))
        wide = net.op("Gelu", net.linear(net.layer_norm(x, size), size, 4 * size))
        x = net.op("Add", x, net.linear(wide, 4 * size, size))
    return x


def _perceptron(net, draw):
    widths = [draw.choice([100, 256, 512, 1000, 1536]) for _ in range(draw.randint(3, 6))]
    x = net.input("x", (draw.choice([1, 8, 50, 256, 1024]), widths[0]))
    for inputs, outputs in itertools.pairwise(widths):
        x = net.op(draw.choice(["Relu", "Tanh", "Softmax"]), net.linear(x, inputs, outputs))
    return x


def random_model(seed):
    net = _Blank()
    return net.model((_convolutions, _encoder, _perceptron)[seed % 3](net, random.Random(seed)))


_CHOICES = {
    "clusters": [1, 2],
    "engines_per_cluster": [1, 2, 3, 4, 8],
    "engine.scratchpad_kib": [512, 2048, 4096, 16384],
    "engine.mac_depth": [32, 128],
    "engine.mac_columns": [32, 64, 128],
    "engine.vector_lanes": [128, 256, 1024],
    "engine.port_gb_per_s": [64, 128, 512],
    "engine.scratchpad_gb_per_s": [500, 1000, 4000],
    "shared_memory.size_kib": [4096, 32768],
    "shared_memory.gb_per_s": [256, 1024, 4096],
    "dram.gb_per_s": [100, 256, 1200],
}


def random_settings(seed):
    """Overrides of ATOM."""
    draw = random.Random(f"target {seed}")
    return {key: draw.choice(values) for key, values in _CHOICES.items()}


def summary_on(model, settings):
    return tilecast.profile(tilecast.compile(model, tilecast.target("atom", settings))).summary()
