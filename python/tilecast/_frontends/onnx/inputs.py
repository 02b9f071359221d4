"""The tensors that a model's inputs hold, and the shapes that it declares for them."""

import copy
import itertools
from collections.abc import Container

import onnx

from tilecast._errors import InputError, UnsupportedError
from tilecast._frontends.onnx.containers import item_name
from tilecast._frontends.shapes import Declared


def _held(kind: onnx.TypeProto) -> onnx.TypeProto:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def is_sequence(info: onnx.ValueInfoProto) -> bool:
    return _held(info.type).HasField("sequence_type")


def tensors_of(info: onnx.ValueInfoProto, given: Container[str]) -> list[onnx.ValueInfoProto]:
    """An optional holds its element. A sequence holds as many tensors as are given shapes."""
    if not is_sequence(info):
        plain = copy.copy(info)
        plain.type.CopyFrom(_held(info.type))
        return [plain]
    numbered = (item_name(info.name, position) for position in itertools.count())
    names = list(itertools.takewhile(given.__contains__, numbered))
    if not names:
        raise InputError(
            f"input '{info.name}' is a sequence; give a shape for each of its tensors, which are named "
            f"'{item_name(info.name, 0)}', '{item_name(info.name, 1)}' and so on"
        )
    return [onnx.ValueInfoProto(name=name, type=_held(info.type).sequence_type.elem_type) for name in names]


def declared_shape(info: onnx.ValueInfoProto) -> Declared:
    if not info.type.HasField("tensor_type"):
        kind = (info.type.WhichOneof("value") or "unknown_type").removesuffix("_type")
        raise UnsupportedError(f"input '{info.name}' is of kind {kind}, which is not supported")
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims]
