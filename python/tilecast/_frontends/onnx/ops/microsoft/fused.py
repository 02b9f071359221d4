"""Products and activations that ONNX Runtime has joined into one node."""

import math
from collections.abc import Callable, Mapping, Sequence

from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import Node
from tilecast._frontends.onnx.ops.microsoft.schemas import (
    FLOAT,
    FLOATS,
    WINDOW,
    as_standard,
    declared,
    plus,
    with_channels_first,
)

# Each with its parameters, in order, and their defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "": (lambda x: x, {}),
    "Relu": (Value.relu, {}),
    "Tanh": (lambda x: x.apply(Arithmetic.TANH), {}),
    "Sigmoid": (lambda x: x.apply(Arithmetic.SIGMOID), {}),
    "Softsign": (Value.softsign, {}),
    "Softplus": (Value.softplus, {}),
    "Elu": (Value.elu, {"alpha": 1}),
    "Selu": (lambda x, alpha, gamma: x.elu(alpha) * gamma, {"alpha": 1.67326319, "gamma": 1.05070102}),
    "LeakyRelu": (lambda x, alpha: x.leaky_relu(x.scalar(alpha)), {"alpha": 0.01}),
    "ThresholdedRelu": (lambda x, alpha: x.apply(Arithmetic.LESS_EQUAL, alpha).select(x.scalar(0), x), {"alpha": 1}),
    "HardSigmoid": (Value.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda x: x * x.hard_sigmoid(1 / 6, 0.5), {}),
    "Clip": (lambda x, least, most: x.clip(x.scalar(least), x.scalar(most)), {"min": -math.inf, "max": math.inf}),
}


def _activated(node: Node, x: Value, given: Sequence[float] | Mapping[str, float]) -> Value:
    function, defaults = node.choice("activation", _ACTIVATIONS)
    named = given if isinstance(given, Mapping) else dict(zip(defaults, given, strict=False))
    return function(x, *(named.get(name, default) for name, default in defaults.items()))


@declared("FusedConv", "X W B? Z?", **WINDOW, group=1, activation="", activation_params=FLOATS)
def fused_conv(node: Node) -> Value:
    sums = as_standard(node, "Conv", node.input(0), node.input(1), node.optional(2))
    return _activated(node, plus(sums, node.optional(3)), node.get("activation_params", []))


@declared("NhwcConv", "X W B?", **WINDOW, group=1)
def nhwc_conv(node: Node) -> Value:
    weights = node.input(1).move_axis(-1, 1)
    return with_channels_first(node.input(), True, lambda x: as_standard(node, "Conv", x, weights, node.optional(2)))


@declared("NhwcMaxPool", "x", **WINDOW, ceil_mode=0)
def nhwc_max_pool(node: Node) -> Value:
    return with_channels_first(node.input(), True, lambda x: as_standard(node, "MaxPool", x)[0])


_GEMM_PARAMETERS = dict.fromkeys(["activation_alpha", "activation_beta", "activation_gamma"], FLOAT)


@declared("FusedGemm", "A B C?", transA=0, transB=0, alpha=1.0, beta=1.0, activation="", **_GEMM_PARAMETERS)
def fused_gemm(node: Node) -> Value:
    given = {name.removeprefix("activation_"): node.get(name) for name in _GEMM_PARAMETERS if name in node.attributes}
    return _activated(node, as_standard(node, "Gemm", node.input(0), node.input(1), node.optional(2)), given)


@declared("FusedMatMul", "A B", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
@declared("TransposeMatMul", "A B", alpha=1.0, transA=0, transB=0)
def fused_matmul(node: Node) -> Value:
    def turned(x: Value, name: str) -> Value:
        x = x.move_axis(0, -2) if node.get(f"transBatch{name}") else x
        return x.move_axis(-1, -2) if node.get(f"trans{name}") and x.rank > 1 else x

    return turned(node.input(0), "A").gemm(turned(node.input(1), "B"), None, node.get("alpha"), 0)


@declared("Gelu", "X")
@declared("BiasGelu", "A B")
def gelu(node: Node) -> Value:
    return plus(node.input(), node.optional(1)).apply(Arithmetic.GELU)


@declared("FastGelu", "X bias?")
def fast_gelu(node: Node) -> Value:
    return plus(node.input(), node.optional(1)).tanh_gelu()


@declared("GemmFastGelu", "X W bias?")
def gemm_fast_gelu(node: Node) -> Value:
    return plus(node.input(0).matmul(node.input(1)), node.optional(2)).tanh_gelu()


@declared("QuickGelu", "X", alpha=1.702)
def quick_gelu(node: Node) -> Value:
    x, alpha = node.input(), float(node.get("alpha"))
    return x * (x if alpha == 1 else x * alpha).apply(Arithmetic.SIGMOID)


@declared("BiasSplitGelu", "X bias")
def bias_split_gelu(node: Node) -> Value:
    x = node.input(0) + node.input(1)
    half = x.extent(-1) // 2
    return x.slice(-1, 0, half) * x.slice(-1, half, half).apply(Arithmetic.GELU)


@declared("BiasAdd", "X bias skip")
def bias_add(node: Node) -> Value:
    return node.input(0) + node.input(1) + node.input(2)
