"""Front ends: each translates one kind of model into calls on the graph builder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._arguments import checked_path
from tilecast._errors import InputError
from tilecast._frontends.files import STATE_DICT_REMEDY
from tilecast._frontends.shapes import Shapes
from tilecast._tensors import is_torch


def import_model(model: Any, shapes: Shapes | None, example_inputs: Any) -> _core.Graph:
    """Imports only the front end that the model needs, because each is slow to load."""
    if isinstance(model, _core.Graph):
        return model
    if isinstance(model, str | os.PathLike):
        model = Path(checked_path("model", model))
    if isinstance(model, Mapping):
        raise InputError(
            f"the model is a dict, such as a state dict, which has weights but no graph. {STATE_DICT_REMEDY}"
        )
    is_archive = isinstance(model, Path) and model.suffix.lower() == ".pt2"
    if is_archive or is_torch(model, "nn.Module") or is_torch(model, "export.ExportedProgram"):
        from tilecast._frontends.torch import import_torch

        return import_torch(model, shapes, example_inputs)
    if not isinstance(model, Path) and type(model).__name__ != "ModelProto":
        raise InputError(
            "a model is a torch.nn.Module, an ExportedProgram, a path or an onnx.ModelProto, "
            f"not a {type(model).__name__}"
        )
    if example_inputs is not None:
        raise InputError("example_inputs is only for a torch.nn.Module; fix dynamic dimensions with shapes")
    from tilecast._frontends.onnx import import_onnx

    return import_onnx(model, shapes)
