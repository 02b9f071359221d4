"""Products of quantised integers: exact, and on the tensor unit whenever their zero points become known."""

import numpy as np
import onnx.reference
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import tilecast
from onnx_text import parse


def codes(rng, dtype, shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def model_of(op, operands, late, **attributes):
    """The operands that `late` names are inputs, and the others initialisers."""
    inputs = {name: operands[name] for name in late}
    graph = helper.make_graph(
        [helper.make_node(op, list(operands), ["y"], **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(x, name) for name, x in operands.items() if name not in late],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), inputs


def assert_exact_on_tensor_unit(model, inputs, expected):
    executable = tilecast.compile(model)
    tilecast.verify(executable)
    np.testing.assert_array_equal(tilecast.Runtime(executable).run(inputs)[0], expected)
    assert tilecast.profile(executable).summary()["per_chiplet"][0]["tensor_us"] > 0


LATE = [("a",), ("a", "za"), ("a", "b", "za", "zb")]


@pytest.mark.parametrize("late", LATE, ids="-".join)
@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
@pytest.mark.parametrize("by_row_and_column", [False, True])
def test_matmul_integer(late, left, right, by_row_and_column):
    rng = np.random.default_rng(0)
    a, b = codes(rng, left, (2, 9, 700)), codes(rng, right, (700, 33))
    za, zb = codes(rng, left, (2, 9, 1) if by_row_and_column else ()), codes(rng, right, (33,) * by_row_and_column)
    model, inputs = model_of("MatMulInteger", {"a": a, "b": b, "za": za, "zb": zb}, late)
    assert_exact_on_tensor_unit(model, inputs, (a.astype(np.int64) - za) @ (b.astype(np.int64) - zb))


@pytest.mark.parametrize("late", LATE, ids="-".join)
@pytest.mark.parametrize(
    "attributes",
    [{}, {"pads": [1, 2, 0, 1], "strides": [2, 1]}, {"pads": [2, 2, 2, 2], "dilations": [2, 2], "group": 2}],
    ids=["plain", "strided", "grouped"],
)
def test_conv_integer(late, attributes):
    rng = np.random.default_rng(1)
    shapes = {"a": (2, 16, 9, 8), "b": (12, 16 // attributes.get("group", 1), 3, 3), "za": (), "zb": ()}
    operands = {name: codes(rng, np.uint8, shape) for name, shape in shapes.items()}
    model, inputs = model_of("ConvInteger", operands, late, **attributes)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    assert_exact_on_tensor_unit(model, inputs, expected)


def test_a_target_without_int8_gives_the_same_sums():
    rng = np.random.default_rng(2)
    a, b, za = codes(rng, np.uint8, (5, 90)), codes(rng, np.int8, (90, 7)), np.array(77, np.uint8)
    model, inputs = model_of("MatMulInteger", {"a": a, "b": b, "za": za}, ("a", "za"))
    executable = tilecast.compile(model, tilecast.target("atom", {"engine.int8_rate": 0}))
    np.testing.assert_array_equal(tilecast.Runtime(executable).run(inputs)[0], (a.astype(np.int64) - za) @ b)


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamic_quantisation_costs_little_more_than_floats(weight_type, tmp_path):
    rng = np.random.default_rng(3)
    weights = {
        name: rng.normal(0, 0.05, shape).astype(np.float32) for name, shape in (("u", (384, 1536)), ("v", (1536, 384)))
    }
    text = "g (float[128, 384] x) => (float[128, 384] y) { h = MatMul(x, u) r = Relu(h) y = MatMul(r, v) }"
    plain, quantised = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    onnx.save(parse(text, **weights), plain)
    quantize_dynamic(plain, quantised, weight_type=weight_type)
    times = [tilecast.profile(tilecast.compile(path)).summary()["device_us"] for path in (plain, quantised)]
    assert times[1] <= 1.5 * times[0]

    x = rng.normal(size=(128, 384)).astype(np.float32)
    (expected,) = onnx.reference.ReferenceEvaluator(str(quantised)).run(None, {"x": x})
    (result,) = tilecast.Runtime(tilecast.compile(quantised, precision="f32")).run(x)
    np.testing.assert_allclose(result, expected, atol=1e-4)
