"""Small ops share engine commands where no engine needs another's results."""

import numpy as np
import onnxruntime
import pytest

import tilecast
from released_targets import REBEL100
from small_models import Builder

TOKENS, HEADS, WIDTH, LAYERS = 64, 4, 32, 4
SIZE = HEADS * WIDTH


def encoder(tokens=TOKENS, layers=LAYERS):
    net = Builder()
    x = net.input("x", (1, tokens, SIZE))

    def heads(y, order):
        return net.op("Transpose", net.op("Reshape", y, [1, tokens, HEADS, WIDTH]), perm=order)

    for _ in range(layers):
        normal = net.layer_norm(x, SIZE)
        q, k, v = (heads(net.linear(normal, SIZE, SIZE), order) for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        mixed = net.op("MatMul", net.op("Softmax", net.op("MatMul", q, k)), v)
        merged = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, tokens, SIZE])
        x = net.op("Add", x, net.linear(merged, SIZE, SIZE))
        wide = net.op("Gelu", net.linear(net.layer_norm(x, SIZE), SIZE, 4 * SIZE))
        x = net.op("Add", x, net.linear(wide, 4 * SIZE, SIZE))
    return net.model(x)


def shuffles(seed):
    """A chain of ops that keep rows apart, or mix them in one way or another."""
    net = Builder()
    rng = np.random.default_rng(seed)
    size = int(rng.choice([8, 24, 50]))
    values = [net.input("x", (size, size))]
    steps = [
        lambda x: net.linear(x, size, size),
        lambda x: net.op("Softmax", x, axis=int(rng.integers(2))),
        lambda x: net.op("Add", net.op("Transpose", x), net.random(size, size)),
        lambda x: net.op("Sub", x, net.op("ReduceMean", x, [0])),
        lambda x: net.op("Concat", net.op("Slice", x, [3], [size]), net.op("Slice", x, [0], [3]), axis=0),
        lambda x: net.op(
            "Mul", net.op("MatMul", x, net.op("Tanh", values[rng.integers(len(values))])), np.float32(1 / size)
        ),
    ]
    for _ in range(40):
        result = steps[rng.integers(len(steps))](values[-1])
        values.append(net.op("Add", result, values[rng.integers(len(values))]) if rng.random() < 0.3 else result)
    return net.model(values[-1])


def assert_right(model, executable):
    tilecast.verify(executable)
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(tilecast.Runtime(executable).run(x)[0], expected, atol=1e-4)


def engine_commands(summary):
    return summary["commands"]["Neural Engine Clusters"] / len(summary["per_chiplet"])


@pytest.mark.parametrize("tokens", [TOKENS, 37])
@pytest.mark.parametrize("chip", ["atom", REBEL100], ids=["atom", "rebel100"])
def test_an_encoder_keeps_its_values(chip, tokens):
    model = encoder(tokens)
    assert_right(model, tilecast.compile(model, chip, precision="f32"))


@pytest.mark.parametrize("seed", range(8))
def test_no_engine_reads_what_another_is_writing(seed):
    model = shuffles(seed)
    executable = tilecast.compile(model, ["atom", REBEL100][seed % 2], precision="f32")
    assert_right(model, executable)
    assert engine_commands(tilecast.profile(executable).summary()) < 40


def test_an_encoders_layer_takes_few_commands():
    target = tilecast.target(REBEL100, {"chiplets": 1})
    summary = tilecast.profile(tilecast.compile(encoder(), target)).summary()
    assert engine_commands(summary) <= 2 * LAYERS
    assert summary["macs"] == LAYERS * TOKENS * SIZE * (12 * SIZE + 2 * TOKENS)
    assert all(layer["time_us"] > 0 for layer in summary["layers"] if layer["macs"] > 0)


def test_a_model_of_few_ops_keeps_a_command_for_each():
    assert engine_commands(tilecast.profile(tilecast.compile(encoder(layers=1))).summary()) == 9
