"""Corners of ONNX: broadcasts and ranks that depend on data, mixed types, float64, and what counts as useful work."""

import numpy as np
import pytest
from onnx import AttributeProto
from onnx.reference import ReferenceEvaluator

import tilecast
from onnx_text import parse, run_on_chip, single_node, with_each_engine
from reference import reference_outputs

ONE_MATCH, TWO_MATCHES, ALL_MATCH = np.array([[-1, 2, -3, -4], [1, -2, 3, -4], [1, 2, 3, 4]], np.float32)


def floats(*values):
    return np.array(values, np.float32)


def selecting(body, result="float"):
    """`kept` is x[x > 0], and `places` is where those are, squeezed."""
    start = "mask = Greater(x, zero) kept = Compress(x, mask) found = NonZero(mask) places = Squeeze(found)"
    constants = {"zero": np.array(0, np.float32), "four": np.array([4]), "first": np.array([0]), "last": np.array([1])}
    return parse(f"g(float[4] x) => ({result}[] y) {{ {start} {body} }}", **constants)


def assert_matches_onnx_runtime(run, model, x, atol=0):
    np.testing.assert_allclose(run(model, x)[0], reference_outputs(model, {"x": x})[0][0], atol=atol, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(kept, x)",
        "y = Where(mask, x, kept)",
        "y = Expand(kept, four)",
        "size = Shape(kept) y = Expand(x, size)",
        "ones = ConstantOfShape(four) y = Sub(ones, kept)",
        "any = Cast <to = 9> (x) every = Compress(x, any) y = Mul(kept, every)",
    ],
)
@with_each_engine
def test_a_size_that_depends_on_data_broadcasts_or_traps(run, body):
    for x in (ONE_MATCH, ALL_MATCH):
        assert_matches_onnx_runtime(run, selecting(body), x)
    with pytest.raises(tilecast.RunError):
        run(selecting(body), TWO_MATCHES)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("y = Identity(places)", "int64"),
        ("picked = Gather(x, places) y = Add(picked, zero)", "float"),
        ("y = Unsqueeze(places, first)", "int64"),
        ("y = ReduceSum <keepdims = 0> (places)", "int64"),
        ("unused, y = Dropout(kept)", "bool"),
        ("column = Unsqueeze(kept, last) y = Slice(column, first, first, last)", "float"),
    ],
)
@with_each_engine
def test_shapes_follow_the_data(run, body, result):
    for x in (ONE_MATCH, TWO_MATCHES, -ALL_MATCH):
        assert_matches_onnx_runtime(run, selecting(body, result), x)


@with_each_engine
def test_a_rank_that_cannot_be_followed_traps(run):
    model = selecting("y = Shape(places)", "int64")
    assert run(model, TWO_MATCHES)[0].tolist() == [2]
    with pytest.raises(tilecast.RunError):
        run(model, ONE_MATCH)


@with_each_engine
def test_squeezing_a_named_axis_whose_size_depends_on_data(run):
    model = selecting("y = Squeeze(kept, first)")
    assert run(model, ONE_MATCH)[0].tolist() == 2
    with pytest.raises(tilecast.RunError):
        run(model, TWO_MATCHES)


@with_each_engine
def test_an_empty_list_of_axes_squeezes_all(run):
    x = np.ones((1, 3, 1), np.float32)
    model = single_node("Squeeze", x, opset=11)
    model.graph.node[0].attribute.add(name="axes", type=AttributeProto.INTS)
    assert run(model, x)[0].shape == (3,)


@pytest.mark.parametrize(
    ("op", "x", "constants", "attributes", "expected"),
    [
        (
            "ConvTranspose",
            floats([[1, 2]]),
            [floats([[1, 10]])],
            {"strides": [3], "output_shape": [7]},
            [[[1, 10, 0, 2, 20, 0, 0]]],
        ),
        ("Pow", np.array([2, 4, 3, 2]), [floats(0.9995, 0.5, 20, -1)], {}, [1, 2, 3**20, 0]),
        ("Pow", np.array([-1], np.float16), [np.array([2049])], {}, [-1]),
        ("Shrink", np.array([3, -3, 1, 0], np.int32), [], {"bias": 1.5}, [1, -1, 0, 0]),
        ("Resize", floats(0, 0, 0, np.inf), [None, floats(0.5)], {"mode": "linear"}, [0, np.inf]),
    ],
)
@with_each_engine
def test_value(run, op, x, constants, attributes, expected):
    assert run(single_node(op, x, *constants, **attributes), x)[0].tolist() == expected


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@with_each_engine
def test_no_steps_give_an_empty_output(run, op, gates):
    x, weights = np.ones((0, 2, 3), np.float32), np.ones((1, 3 * gates, 3), np.float32)
    outputs, last = run(single_node(op, x, weights, weights, outputs=2, hidden_size=3), x)
    assert (outputs.shape, last.tolist()) == ((0, 1, 2, 3), np.zeros((1, 2, 3)).tolist())


@pytest.mark.parametrize(("stride", "dilation", "kernel"), [(2, 3, 3), (4, 2, 5), (3, 2, 4), (4, 6, 3), (3, 1, 5)])
@with_each_engine
def test_transposed_convolutions_of_uneven_phases(run, stride, dilation, kernel):
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, 4, 5, 3), np.float32), rng.standard_normal((4, 3, kernel, 3), np.float32)
    model = single_node("ConvTranspose", x, weights, strides=[stride, 2], dilations=[dilation, 1], group=2)
    assert_matches_onnx_runtime(run, model, x, 1e-5)


@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("sizes", [(36, 30), (17, 7), (4, 5)])
def test_resizes_by_any_factor(mode, sizes, antialias):
    x = np.random.default_rng(0).standard_normal((1, 2, 12, 10), np.float32)
    model = single_node("Resize", x, None, None, [1, 2, *sizes], mode=mode, antialias=antialias)
    np.testing.assert_allclose(run_on_chip(model, x)[0], ReferenceEvaluator(model).run(None, {"x": x})[0], atol=1e-5)


@pytest.mark.parametrize("scale", [2, 1.5])
def test_a_long_signal_is_resized(scale):
    x = np.random.default_rng(0).standard_normal((1, 1, 16000), np.float32)
    model = single_node("Resize", x, None, floats(1, 1, scale), mode="linear")
    expected = np.interp((np.arange(16000 * scale) + 0.5) / scale - 0.5, np.arange(16000), x[0, 0])
    np.testing.assert_allclose(run_on_chip(model, x)[0][0, 0], expected, atol=1e-5)


def macs_of(model):
    return tilecast.profile(tilecast.compile(model)).summary()["macs"]


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(3, 2, 1), (4, 2, 1), (3, 1, 2), (2, 3, 1)])
def test_a_transposed_convolution_counts_useful_macs(kernel, stride, dilation):
    x, weights = np.ones((1, 8, 16, 16), np.float32), np.ones((8, 4, kernel, kernel), np.float32)
    model = single_node("ConvTranspose", x, weights, strides=[stride] * 2, dilations=[dilation] * 2)
    assert macs_of(model) == 16 * 16 * weights.size


def test_moving_and_blending_pixels_counts_no_macs():
    x, blocks = np.ones((1, 2, 8, 8), np.float32), np.ones((1, 8, 9), np.float32)
    assert macs_of(single_node("Resize", x, None, floats(1, 1, 2, 2), mode="linear")) == 0
    assert macs_of(single_node("Col2Im", blocks, [4, 4], [2, 2])) == 0


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("sum = Add(x, one) y = Log(sum)", [2**-53 - 1, 0], [-53 * np.log(2), 0]),
        ("y = Identity(x)", [1e300, 0.1], [1e300, 0.1]),
        ("y = CumSum(x, axis)", [1e9 + 0.5, -1e9], [1e9 + 0.5, 0.5]),
        ("mean = ReduceMean(x) y = Sub(x, mean)", [1.7e9, 1.7e9 + 1], [-0.5, 0.5]),
        ("whole = Cast <to = 7> (x) y = Cast <to = 11> (whole)", [2**24 + 1, 1 - 1e-12], [2**24 + 1, 0]),
    ],
)
def test_float64_keeps_its_digits(body, x, expected):
    model = parse(f"g(double[2] x) => (double[2] y) {{ {body} }}", one=np.array(1.0), axis=np.array(0))
    np.testing.assert_allclose(tilecast.Runtime(tilecast.compile(model)).run(np.array(x, float))[0], expected, 1e-12)


def test_float64_products_run_on_the_device_within_its_range():
    body = "shifted = Sub(x, w) product = MatMul(shifted, w) y = Relu(product)"
    w, x = np.array([[0.1, 0.2], [0.3, 0.4]]), np.full((2, 2), 0.7)
    executable = tilecast.compile(parse(f"g(double[2,2] x) => (double[] y) {{ {body} }}", w=w), precision="f32")
    (reason,) = tilecast.profile(executable).summary()["host_reasons"].values()
    assert "float64" in reason
    np.testing.assert_allclose(tilecast.Runtime(executable).run(x)[0], (x - w) @ w, 1e-6)
    with pytest.raises(tilecast.RunError, match="too large"):
        tilecast.Runtime(executable).run(x * 1e200)
