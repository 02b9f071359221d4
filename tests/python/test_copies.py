"""Rolls and concatenations move each element once, and an exchange between chiplets does it on its way."""

import numpy as np
import onnxruntime
import pytest

import tilecast
from released_targets import REBEL100
from small_models import Builder


def roll(net, x, size, shifts):
    for axis, shift in shifts.items():
        parts = (net.op("Slice", x, [begin], [end], [axis]) for begin, end in ((shift, size), (0, shift)))
        x = net.op("Concat", *parts, axis=axis)
    return x


def shifted_windows(count, window, width, shifts):
    """Mixes the pixels of each window of a rolled image, and rolls them back."""
    net, size = Builder(), count * window
    x = net.input("x", (1, size, size, width))

    def regroup(y, axes, shape):
        return net.op("Reshape", net.op("Transpose", net.op("Reshape", y, axes), perm=[0, 1, 3, 2, 4, 5]), shape)

    for shift in shifts:
        rolled = roll(net, net.layer_norm(x, width), size, shift)
        windows = regroup(rolled, [1, count, window, count, window, width], [count**2, window**2, width])
        mixed = net.op("Softmax", net.linear(windows, width, width), axis=1)
        image = regroup(mixed, [1, count, count, window, window, width], [1, size, size, width])
        back = roll(net, image, size, {axis: size - each for axis, each in shift.items()})
        x = net.op("Add", x, net.linear(net.op("Add", x, back), width, width))
    return net.model(x)


def rolls_in(summary):
    return [layer for layer in summary["layers"] if "concat" in layer["name"]]


@pytest.mark.parametrize("seed", range(12))
def test_shifted_windows_keep_their_values(seed):
    rng = np.random.default_rng(seed)
    count, window = int(rng.choice([2, 4, 6])), int(rng.integers(3, 9))
    size = count * window
    shifts = [{axis: int(rng.integers(1, size)) for axis in axes} for axes in ([1, 2], [2, 1], [seed % 2 + 1])]
    model = shifted_windows(count, window, 192, shifts)
    target = tilecast.target(REBEL100, {"chiplets": [4, 4, 2, 1][seed % 4], "engines_per_cluster": 2})
    executable = tilecast.compile(model, target, precision="f32")
    tilecast.verify(executable)
    x = rng.standard_normal((1, size, size, 192), np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(tilecast.Runtime(executable).run(x)[0], expected, atol=1e-4)


def test_a_roll_along_two_axes_is_one_layer():
    net = Builder()
    model = net.model(net.op("Tanh", roll(net, net.op("Relu", net.input("x", (8, 20, 20))), 20, {1: 3, 2: 5})))
    assert len(rolls_in(tilecast.profile(tilecast.compile(model)).summary())) == 1


def test_the_exchanges_between_chiplets_do_the_rolls():
    profile = tilecast.profile(tilecast.compile(shifted_windows(4, 7, 384, [{1: 3, 2: 3}]), REBEL100))
    kinds = [command["kind"] for command in profile.commands() if "concat" in command["layer"]]
    assert kinds == ["Task DMA"] * 2 * 4
