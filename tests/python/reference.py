"""Comparing outputs with ONNX Runtime's, and the systems on which they must agree."""

from pathlib import Path

import numpy as np
import onnxruntime

from tilecast._demo.data import TOLERANCES, relative_error

SMALL_SRAM = {"engine.scratchpad_kib": 64, "shared_memory.size_kib": 512}
SHARDED_SYSTEMS = [("rebel100", 1), *((chip, devices) for chip in ("atom", "rebel100") for devices in (2, 3, 4))]


def reference_outputs(model, *input_sets):
    """One list of outputs per set of inputs, with the optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString(), options)
    return [session.run(None, inputs) for inputs in input_sets]


def assert_matches(outputs, expected, of_other_inputs, precision):
    """Also shows that the comparison can fail: the reference for other inputs must not pass it."""
    for output, right, wrong in zip(outputs, expected, of_other_inputs, strict=True):
        assert (output.shape, output.dtype) == (right.shape, right.dtype)
        assert relative_error(output, right) <= TOLERANCES[precision]
        assert relative_error(output, wrong) > TOLERANCES[precision]


def assert_same_bits(outputs, expected):
    for output, other in zip(outputs, expected, strict=True):
        assert (output.shape, output.dtype) == (other.shape, other.dtype)
        np.testing.assert_array_equal(output.reshape(-1).view(np.uint8), other.reshape(-1).view(np.uint8))
