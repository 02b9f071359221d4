"""Runs the node tests that ship with the onnx package, and sorts them into those that pass, are refused or differ.

For counts and reasons: python tests/python/node_cases.py [interpreter|optimised|chip|device] [REGEX]
"""

import functools
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tilecast._backend import PreparedModel
from tilecast._errors import Error, InternalError

LIGHT_MODELS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
# These expect what no right answer need match, and never count as passed. Bernoulli's expect the numbers that NumPy
# happened to draw. The inverse transforms expect NumPy's rounding error, 1.9e-7 to within 1e-7, in place of 0.
UNMATCHABLE = {
    *(f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")),
    "test_dft_inverse",
    "test_dft_inverse_opset19",
}


def _on_chip(model, host="needed"):
    from tilecast import onnx_backend

    return onnx_backend.prepare(model, precision="f32", host=host)


def _optimised(graph):
    graph = graph.optimised()
    graph.verify()
    return graph.interpret


ENGINES = {
    "interpreter": lambda model: PreparedModel(model, lambda graph: graph.interpret),
    "optimised": lambda model: PreparedModel(model, _optimised),
    "chip": _on_chip,
    "device": functools.partial(_on_chip, host="never"),
}


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def is_on_tensors(case):
    return all(info.type.HasField("tensor_type") for info in [*case.model.graph.input, *case.model.graph.output])


def _compare(actual, expected, case):
    if expected is None or isinstance(expected, list):
        assert (type(actual), len(actual or [])) == (type(expected), len(expected or []))
        for pair in zip(actual or [], expected or [], strict=True):
            _compare(*pair, case)
        return
    expected = onnx.numpy_helper.to_array(expected) if isinstance(expected, onnx.TensorProto) else np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
        return
    # As in onnx's own runner, which allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if actual.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)


def run_case(case, engine):
    """The outcome, and its reason."""
    try:
        prepared = ENGINES[engine](case.model)
        for inputs, outputs in case.data_sets:
            for actual, expected in zip(prepared.run(list(inputs)), outputs, strict=True):
                _compare(actual, expected, case)
    except InternalError as error:
        return "crashed", str(error)
    except Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "differs", str(error)
    return "passed", ""


def run_cases(engine, pattern=""):
    return {case.name: run_case(case, engine) for case in cases() if re.search(pattern, case.name)}


if __name__ == "__main__":
    results = run_cases(*(sys.argv[1:] or ["interpreter"]))
    for name, (outcome, reason) in results.items():
        if outcome != "passed":
            print(outcome, name, " ".join(reason.split())[:300])
    print(dict(Counter(outcome for outcome, _ in results.values())), "of", len(results))
    on_tensors = [results[case.name][0] for case in cases() if case.name in results and is_on_tensors(case)]
    print(dict(Counter(on_tensors)), "of the", len(on_tensors), "whose inputs and outputs are all tensors")
