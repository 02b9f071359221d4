"""tilecast.onnx_backend, and through it the onnx package's node tests on the simulated chip."""

import numpy as np
import onnx
import pytest

import tilecast
from node_cases import LIGHT_MODELS, UNMATCHABLE, cases, run_case, run_cases
from onnx_text import parse
from tilecast import onnx_backend

X = np.array([1, -2, 1 / 3], np.float32)
RELU = parse("g(float[n] x) => (float[n] y) { y = Relu(x) }")


def test_most_node_tests_pass_and_the_rest_are_refused():
    results = run_cases("device")
    assert sum(outcome == "passed" for outcome, _ in results.values()) >= 2038
    results |= {case.name: run_case(case, "chip") for case in cases() if 'host="needed"' in results[case.name][1]}
    failed = {name for name, (outcome, _) in results.items() if outcome not in {"passed", "refused"}}
    assert failed <= UNMATCHABLE
    assert sum(outcome == "passed" for outcome, _ in results.values()) >= 2154


@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_a_light_model_gives_its_stored_output(path):
    executable = tilecast.compile(path, precision="f32")
    (port,) = executable.inputs
    # The input with which onnx's own runner made the output.
    x = np.linspace(0, 1, np.prod(port.shape), endpoint=False, dtype=np.float32).reshape(port.shape)
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    np.testing.assert_allclose(tilecast.Runtime(executable).run(x)[0], expected, rtol=2e-3, atol=1e-7)


def test_a_prepared_model_follows_its_inputs_shapes():
    prepared = onnx_backend.prepare(RELU)
    for x in (X, X[:2]):
        np.testing.assert_array_equal(prepared.run([x])["y"], np.maximum(x, 0))


def test_options_reach_the_compiler():
    (y,) = onnx_backend.run_model(RELU, [X], target="rebel100", precision="f16")
    np.testing.assert_array_equal(y, np.maximum(X, 0).astype(np.float16))


def test_float64_is_refused_only_where_the_host_may_not_compute_it():
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert onnx_backend.run_node(node, [np.array([0.1])])[0].tolist() == [-0.1]
    assert onnx_backend.run_node(node, [np.array([0.5])], host="never")[0].tolist() == [-0.5]
    with pytest.raises(tilecast.UnsupportedError, match="needs float64"):
        onnx_backend.run_node(node, [np.array([0.1])], host="never")


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert onnx_backend.run_node(node, [X, np.float32(0)], opset_version=13)[0].tolist() == [0, -2, 0]
    assert onnx_backend.run_node(node, {"most": np.float32(0), "x": X})[0].tolist() == [0, -2, 0]
    with pytest.raises(tilecast.InputError, match="NodeProto"):
        onnx_backend.run_node(RELU, [X])


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([X], {"device": "CUDA"}, "'CPU'"),
        ([X], {"device": None}, "'CPU'"),
        ([X], {"chip": "atom"}, "options are"),
        ([X, X], {}, r"inputs \['x'\]"),
    ],
)
def test_bad_calls(inputs, options, message):
    with pytest.raises(tilecast.InputError, match=message):
        onnx_backend.run_model(RELU, inputs, **options)
