"""Activation functions."""

from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Node, op


@op("relu")
def relu(x: Value) -> Value:
    return x.relu()


@op("leaky_relu")
def leaky_relu(x: Value, negative_slope: float) -> Value:
    return x.leaky_relu(x.scalar(negative_slope))


@op("elu")
def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return x.apply(Arithmetic.LESS, 0).select((x * input_scale).expm1() * (alpha * scale), x * scale)


@op("gelu")
def gelu(x: Value, approximate: str) -> Value:
    return x.tanh_gelu() if approximate == "tanh" else x.apply(Arithmetic.GELU)


@op("silu")
def silu(x: Value) -> Value:
    return x * x.apply(Arithmetic.SIGMOID)


@op("hardtanh")
def hardtanh(x: Value, min_val: float, max_val: float) -> Value:
    return x.clip(x.scalar(min_val), x.scalar(max_val))


@op("hardsigmoid")
def hardsigmoid(x: Value) -> Value:
    return x.hard_sigmoid(1 / 6, 0.5)


@op("hardswish")
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@op("softplus")
def softplus(x: Value, beta: float, threshold: float) -> Value:
    return (x * beta).apply(Arithmetic.LESS_EQUAL, threshold).select((x * beta).softplus() / beta, x)


@op("softmax", "_softmax", ignoring=["dtype", "half_to_float"])
def softmax(node: Node, x: Value, dim: int) -> Value:
    return node.cast(x).softmax([dim] if x.rank else [])


@op("log_softmax", "_log_softmax", ignoring=["dtype", "half_to_float"])
def log_softmax(node: Node, x: Value, dim: int) -> Value:
    return node.cast(x).log_softmax([dim] if x.rank else [])
