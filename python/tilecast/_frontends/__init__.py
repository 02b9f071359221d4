"""Front ends: each translates one kind of model into calls on the graph builder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._arguments import checked_path
from tilecast._errors import InputError, UnsupportedError
from tilecast._frontends.files import STATE_DICT_REMEDY
from tilecast._frontends.pretrained import Unsized
from tilecast._frontends.shapes import Shapes
from tilecast._frontends.source import Source
from tilecast._tensors import is_torch


def _checked(source: Source) -> Source:
    model = source.model
    if isinstance(model, str | os.PathLike):
        return replace(source, model=Path(checked_path("model", model)))
    if isinstance(model, Mapping):
        raise InputError(
            f"the model is a dict, such as a state dict, which has weights but no graph. {STATE_DICT_REMEDY}"
        )
    if not isinstance(model, _core.Graph) and not _is_pytorch(model) and type(model).__name__ != "ModelProto":
        raise InputError(
            "a model is a torch.nn.Module, an ExportedProgram, a path or an onnx.ModelProto, "
            f"not a {type(model).__name__}"
        )
    return source


def _is_pytorch(model: Any) -> bool:
    is_archive = isinstance(model, Path) and model.suffix.lower() == ".pt2"
    return is_archive or is_torch(model, "nn.Module") or is_torch(model, "export.ExportedProgram")


def _import_alone(source: Source) -> _core.Graph:
    if isinstance(source.model, _core.Graph):
        return source.model
    if source.example_inputs is not None:
        raise InputError("example_inputs is only for a torch.nn.Module; fix dynamic dimensions with shapes")
    from tilecast._frontends.onnx import NeedsConstantError, import_onnx

    try:
        return import_onnx(source.model, source.shapes)
    except NeedsConstantError as error:
        raise UnsupportedError(str(error)) from None


def import_models(sources: Sequence[Source]) -> list[_core.Graph]:
    """PyTorch's models may share state, so they go together. A front end is slow to load, and waits to be needed."""
    together: dict[int, Source] = {}
    graphs: dict[int, _core.Graph] = {}
    for at, given in enumerate(sources):
        with given.named_in_errors():
            source = _checked(given.model.sized(given) if isinstance(given.model, Unsized) else given)
            if _is_pytorch(source.model):
                together[at] = source
            else:
                graphs[at] = _import_alone(source)
    if together:
        from tilecast._frontends.torch import import_torch

        graphs |= zip(together, import_torch(list(together.values())), strict=True)
    return [graphs[at] for at in range(len(sources))]


def import_model(model: Any, shapes: Shapes | None, example_inputs: Any) -> _core.Graph:
    return import_models([Source(model, shapes, example_inputs)])[0]
