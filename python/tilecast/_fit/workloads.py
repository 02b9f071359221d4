"""Simulates what was measured."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import tilecast
from tilecast import _core
from tilecast._compile import compile_graph
from tilecast._demo.data import seeded_images
from tilecast._demo.resnet import build_resnet50
from tilecast._fit.measurements import Measurement
from tilecast._frontends import import_model


def simulate(points: Sequence[Measurement], target: tilecast.Target) -> list[float]:
    """Each point's figure on this target."""
    llms: dict[str, tilecast.LLM] = {}
    figures = []
    for point in points:
        chip = tilecast.target(target, point.fields.get("set"))
        found = _estimate(point, chip, llms) if point.fields["workload"] == "llm" else _summary(point, chip)
        figures.append(float(found[point.figure]))
    return figures


def _given(point: Measurement, *names: str) -> dict[str, Any]:
    return {name: point.fields[name] for name in names if name in point.fields}


def _estimate(point: Measurement, chip: tilecast.Target, llms: dict[str, tilecast.LLM]) -> dict[str, Any]:
    fields = point.fields
    options = _given(point, "precision", "weights", "devices", "batch", "max_len")
    key = repr((fields["config"], options, fields.get("set")))
    if key not in llms:
        llms[key] = tilecast.LLM(point.folder / fields["config"], chip, timing_only=True, **options)
    return llms[key].estimate(fields["prompt_tokens"], fields.get("new_tokens", 1))


def _summary(point: Measurement, chip: tilecast.Target) -> dict[str, Any]:
    options = _given(point, "precision", "weights", "devices")
    executable = compile_graph(lambda: _graph(point), chip, timing_only=True, **options)
    summary = tilecast.profile(executable).summary()
    return summary | {"latency_without_host_us": summary["latency_us"] - summary["host_us"]}


def _graph(point: Measurement) -> _core.Graph:
    fields = point.fields
    if fields["workload"] == "add":
        return _one_op("Add", (1, fields["elements"]), ())
    if fields["workload"] == "matmul":
        return _one_op("MatMul", (fields["rows"], fields["depth"]), (fields["depth"], fields["columns"]))
    if fields["workload"] == "resnet50":
        return _resnet50(fields.get("batch", 1), takes_int8=fields.get("precision") == "int8")
    return import_model(point.folder / fields["path"], fields.get("shapes"), None)


def _model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


@cache
def _one_op(op: str, shape: tuple[int, ...], constant_shape: tuple[int, ...]) -> _core.Graph:
    """With bf16 in and out."""
    graph = helper.make_graph(
        [helper.make_node(op, ["x", "constant"], ["y"])],
        op,
        [helper.make_tensor_value_info("x", onnx.TensorProto.BFLOAT16, shape)],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(np.ones(constant_shape, ml_dtypes.bfloat16), "constant")],
    )
    return import_model(_model_of(graph), None, None)


@cache
def _resnet50(batch: int, *, takes_int8: bool) -> _core.Graph:
    model, _ = build_resnet50(seeded_images(2, seed=0, size=32))
    graph = model.graph
    element = onnx.TensorProto.INT8 if takes_int8 else onnx.TensorProto.FLOAT
    name = "codes" if takes_int8 else "image"
    graph.input[0].CopyFrom(helper.make_tensor_value_info(name, element, (batch, 3, 224, 224)))
    graph.output[0].ClearField("type")
    if takes_int8:
        graph.initializer.append(numpy_helper.from_array(np.array(1 / 32, np.float32), "step"))
        graph.node.insert(0, helper.make_node("DequantizeLinear", ["codes", "step"], ["image"]))
    return import_model(model, None, None)
