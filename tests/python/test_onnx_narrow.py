"""Floats of 4 and 8 bits, and integers of 2 and 4, against ml_dtypes and onnx's reference implementation."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tilecast
from onnx_text import parse, run_on_chip, single_node
from tilecast import onnx_backend

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
RANDOM = np.random.default_rng(0)


def element_type(name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name)))


def every_number(name):
    return np.arange(2 ** int(name[5])).astype(np.uint8).view(getattr(ml_dtypes, name))


def hard_cases(name):
    """Each number, each tie, and their neighbours in float32."""
    numbers = every_number(name).astype(np.float32)
    numbers = np.unique(numbers[np.isfinite(numbers)])
    points = np.concatenate([numbers, numbers[1:] / 2 + numbers[:-1] / 2, numbers[-1] * np.float32([1.04, 1.07, 1.13])])
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, 0), np.float32([np.inf, np.nan])])


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def check_cast(x, **attributes):
    model = single_node("Cast", x, opset=25, **attributes)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert_same(onnx_backend.run_model(model, [x], host="never")[0], expected)


@pytest.mark.parametrize("name", [*FLOATS, "float8_e8m0fnu"])
def test_every_code_is_decoded(name):
    check_cast(every_number(name), to=onnx.TensorProto.FLOAT)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_rounding(name, saturate):
    check_cast(np.concatenate([hard_cases(name), -hard_cases(name)[:-1]]), to=element_type(name), saturate=saturate)


@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_rounding_to_a_power_of_two(round_mode):
    x = hard_cases("float8_e8m0fnu")
    check_cast(x[np.isfinite(x) & (x >= 2.0**-126)], to=element_type("float8_e8m0fnu"), round_mode=round_mode)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float4_e2m1fn", "int4", "uint2"])
def test_a_quantised_layer_in_the_default_precision(name):
    dtype = getattr(ml_dtypes, name)
    model = parse(
        """g(float[16, 64] x) => (float[] y) { q = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(q, scale, zero)
            turned = Transpose(w) \n b = DequantizeLinear(turned, scale) \n y = MatMul(a, b) }""",
        opset=25,
        scale=np.array(0.5, np.float32),
        zero=np.zeros((), dtype),
        w=RANDOM.uniform(0, 3, (32, 64)).astype(dtype),
    )
    x = RANDOM.integers(-200, 200, (16, 64)).astype(np.float32) / 64  # which 16 bits hold
    executable = tilecast.compile(model, host="never")
    tilecast.verify(executable)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(tilecast.Runtime(executable).run(x)[0], expected, rtol=2e-3)


def test_an_executable_takes_and_gives_bytes():
    x = every_number("float8_e4m3fn")[:100]
    (y,) = run_on_chip(single_node("Cast", x, opset=25, to=element_type("float8_e5m2")), x.view(np.uint8))
    np.testing.assert_array_equal(y, x.astype(np.float32).astype(ml_dtypes.float8_e5m2).view(np.uint8), strict=True)


def test_refusals():
    x = every_number("float8_e5m2")
    with pytest.raises(tilecast.Error, match=r"Relu.*float8_e5m2"):
        tilecast.compile(single_node("Relu", x))
    with pytest.raises(tilecast.InputError, match=r"ml_dtypes\.float8_e5m2"):
        onnx_backend.run_model(single_node("Identity", x), [every_number("float8_e4m3fn")])
