"""tilecast.onnx_backend, and through it the onnx package's node tests on the simulated chip."""

import numpy as np
import onnx
import pytest

import tilecast
from node_cases import run_cases
from onnx_text import parse
from tilecast import onnx_backend

X = np.array([1, -2, 1 / 3], np.float32)
RELU = parse("g(float[n] x) => (float[n] y) { y = Relu(x) }")


def test_most_node_tests_pass_and_the_rest_are_refused():
    results = run_cases("chip")
    failed = {name for name, (outcome, _) in results.items() if outcome not in {"passed", "refused"}}
    # The chip has no float64, and this test's input, 2^-53 above -1, is -1 in fp32.
    assert failed == {"test_log1p_near_negative_one_float64"}
    assert sum(outcome == "passed" for outcome, _ in results.values()) >= 0.8 * len(results) > 1000


def test_a_prepared_model_follows_its_inputs_shapes():
    prepared = onnx_backend.prepare(RELU)
    for x in (X, X[:2]):
        np.testing.assert_array_equal(prepared.run([x])["y"], np.maximum(x, 0))


def test_options_reach_the_compiler():
    (y,) = onnx_backend.run_model(RELU, [X], target="rebel100", precision="f16")
    np.testing.assert_array_equal(y, np.maximum(X, 0).astype(np.float16))


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert onnx_backend.run_node(node, [X, np.float32(0)], opset_version=13)[0].tolist() == [0, -2, 0]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [([X], {"device": "CUDA"}, "'CPU'"), ([X], {"chip": "atom"}, "options are"), ([X, X], {}, r"inputs \['x'\]")],
)
def test_bad_calls(inputs, options, message):
    with pytest.raises(tilecast.InputError, match=message):
        onnx_backend.run_model(RELU, inputs, **options)
