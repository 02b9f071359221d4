"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator

from tilecast import _core
from tilecast._core import Arithmetic, Cell, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import row, stack

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}

# Each with the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], list[float]]] = {
    "relu": (Value.relu, []),
    "tanh": (lambda x: x.apply(Arithmetic.TANH), []),
    "sigmoid": (lambda x: x.apply(Arithmetic.SIGMOID), []),
    "softsign": (Value.softsign, []),
    "softplus": (Value.softplus, []),
    "elu": (Value.elu, [1]),
    "leakyrelu": (lambda x, alpha: x.leaky_relu(x.scalar(alpha)), [0.01]),
    "thresholdedrelu": (lambda x, alpha: x.apply(Arithmetic.LESS_EQUAL, alpha).select(x.scalar(0), x), [1]),
    "hardsigmoid": (Value.hard_sigmoid, [0.2, 0.5]),
    "affine": (lambda x, alpha, beta: x * alpha + beta, [1, 0]),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply(Arithmetic.TANH) * alpha, [1, 1]),
}


def _activation(name: str, given: list[Iterator[float]], limit: float | None) -> Callable[[Value], Value]:
    if name.lower() not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation '{name}' is not one of {list(_ACTIVATIONS)}")
    function, defaults = _ACTIVATIONS[name.lower()]
    parameters = [next(values, default) for values, default in zip(given, defaults, strict=False)]
    return lambda x: function(x if limit is None else x.clip(x.scalar(-limit), x.scalar(limit)), *parameters)


def _layers(node: Node) -> Iterator[_core.RecurrentLayer]:
    directions = node.choice("direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    cell = {
        "RNN": Cell.PLAIN,
        "GRU": Cell.GRU_RESET_LAST if node.get("linear_before_reset") else Cell.GRU,
        "LSTM": Cell.LSTM_COUPLED if node.get("input_forget") else Cell.LSTM,
    }[node.op]
    count, limit = len(_DEFAULT_ACTIVATIONS[node.op]), node.get("clip")
    names = node.get("activations", _DEFAULT_ACTIVATIONS[node.op] * 2)
    given = [iter(node.get("activation_alpha", [])), iter(node.get("activation_beta", []))]
    for index, reverse in enumerate(directions):
        # The gates are clipped, but not an LSTM's memory on its way to the third activation.
        activations = [_activation(names[index * count + at], given, limit if at < 2 else None) for at in range(count)]
        biases, peepholes = (each and row(each, index) for each in (node.optional(3), node.optional(7)))
        weights = row(node.input(1), index), row(node.input(2), index)
        yield _core.RecurrentLayer(cell, *weights, biases, peepholes, activations, reverse)


@op(*_DEFAULT_ACTIVATIONS)
def recurrent(node: Node) -> list[Value]:
    batch_first, size = node.get("layout"), node.input(2).extent(-1)
    if node.get("hidden_size", size) != size:
        raise ModelError(f"hidden_size is {node.get('hidden_size')}, but the weights are for {size}")

    def swap(value: Value) -> Value:
        return value.move_axis(0, 1) if batch_first else value

    x = swap(node.input())
    zeros = x.scalar(0).broadcast([node.input(1).extent(0), x.extent(1), size])
    hidden, memory = (swap(each) if each else zeros for each in (node.optional(5), node.optional(6)))
    # As in ONNX Runtime, a sequence of no steps ends in zeros, whatever it started from.
    if x.extent(0) == 0:
        hidden = memory = zeros
    elif lengths := node.optional(4):
        is_empty = lengths.apply(Arithmetic.EQUAL, 0).unsqueeze(1)
        hidden, memory = is_empty.select(zeros, hidden), is_empty.select(zeros, memory)
    results = [
        x.unroll(layer, row(hidden, index), row(memory, index), node.optional(4))
        for index, layer in enumerate(_layers(node))
    ]
    outputs, hidden, memory = (stack(parts, -3) for parts in zip(*results, strict=True))
    return [outputs.move_axis(2, 0) if batch_first else outputs, swap(hidden), swap(memory)]
