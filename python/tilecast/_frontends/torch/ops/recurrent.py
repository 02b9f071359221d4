"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence

from tilecast import _core
from tilecast._core import Arithmetic, Cell, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch.node import Node, op
from tilecast._frontends.values import row, stack


def _sigmoid(x: Value) -> Value:
    return x.apply(Arithmetic.SIGMOID)


def _tanh(x: Value) -> Value:
    return x.apply(Arithmetic.TANH)


# The cell, its activations, and where PyTorch keeps each of the composition's gates.
_KINDS: dict[str, tuple[Cell, list[Callable[[Value], Value]], list[int]]] = {
    "rnn_tanh": (Cell.PLAIN, [_tanh], [0]),
    "rnn_relu": (Cell.PLAIN, [Value.relu], [0]),
    "gru": (Cell.GRU_RESET_LAST, [_sigmoid, _tanh], [1, 0, 2]),
    "lstm": (Cell.LSTM, [_sigmoid, _tanh, _tanh], [0, 3, 1, 2]),
}


def _layer(kind: str, weights: Sequence[Value], *, reverse: bool) -> _core.RecurrentLayer:
    cell, activations, order = _KINDS[kind]
    size = weights[1].extent(1)
    inputs, hidden, *biases = (_core.concat([each.slice(0, at * size, size) for at in order], 0) for each in weights)
    return _core.RecurrentLayer(
        cell, inputs, hidden, _core.concat(biases, 0) if biases else None, None, activations, reverse
    )


# Dropout in training mode is refused before any op is translated.
@op(*(f"{kind}.input" for kind in _KINDS), ignoring=["dropout", "train"])
def recurrent(
    node: Node,
    x: Value,
    hx: Value | Sequence[Value],
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    directions, count = 1 + bidirectional, 4 if has_biases else 2
    if len(params) != num_layers * directions * count:
        raise UnsupportedError("proj_size is not supported; use an LSTM without it, or LSTMCell and Linear")
    initial = [hx, hx] if isinstance(hx, Value) else hx
    x = x.move_axis(0, 1) if batch_first else x
    results = []
    for index in range(num_layers * directions):
        layer = _layer(node.op, params[index * count : (index + 1) * count], reverse=index % directions == 1)
        hidden, memory = (row(each, index) for each in initial)
        results.append(x.unroll(layer, hidden, memory, None))
        if len(results) % directions == 0:
            x = _core.concat([result[0] for result in results[-directions:]], -1)
    states = (stack([result[which] for result in results], 0) for which in (1, 2))
    return [x.move_axis(0, 1) if batch_first else x, *states]
