"""The shapes that a model declares for its inputs."""

import onnx

from tilecast._errors import UnsupportedError
from tilecast._frontends.shapes import Declared


def declared_shape(info: onnx.ValueInfoProto) -> Declared:
    if not info.type.HasField("tensor_type"):
        kind = (info.type.WhichOneof("value") or "unknown_type").removesuffix("_type")
        raise UnsupportedError(f"input '{info.name}' is of kind {kind}, and only tensors are supported")
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims]
