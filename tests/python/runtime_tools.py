"""Compares with ONNX Runtime on files that its own tools wrote."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime import GraphOptimizationLevel

import tilecast


def _session(path, level, result=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level, options.intra_op_num_threads = level, 3, 1
    options.optimized_model_filepath = str(result or "")
    return onnxruntime.InferenceSession(path, options)


def optimised(path, level=GraphOptimizationLevel.ORT_ENABLE_EXTENDED):
    _session(path, level, result := path.with_name(f"optimised-{path.name}"))
    return result


def ops_of(model):
    return {node.op_type for node in model.graph.node}


def error_of(outputs, expected):
    """The largest among the outputs, in L2 and relative."""
    assert [each.shape for each in outputs] == [each.shape for each in expected]
    return np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, expected, strict=True)])


def assert_matches(path, inputs, ops, tolerance=1e-4, *, reference=None, precision="f32"):
    """The file has these ops. `reference` is the file that it came from, if only a GPU can run this one."""
    assert ops <= (found := ops_of(onnx.load(path))), found
    expected = _session(reference or path, GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, inputs)
    shapes = {name: each.shape for name, each in inputs.items()}
    executable = tilecast.compile(path, precision=precision, shapes=shapes, host="never")
    tilecast.verify(executable)
    assert (error := error_of(tilecast.Runtime(executable).run(inputs), expected)) < tolerance, error
