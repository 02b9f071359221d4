"""What reports call a model and its modules."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tilecast._tensors import is_torch
from tilecast._wording import printable

_MODULES: ContextVar[dict[str, str] | None] = ContextVar("modules", default=None)
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_LAST_SCOPE = re.compile(r"'([^']*)', '[^']*'\]$")  # a list of ever longer paths, and then the node's name
_WEIGHTS = ".weight"


def model_name(model: Any) -> str:
    if isinstance(model, Mapping):
        return " + ".join(dict.fromkeys(filter(None, map(model_name, model.values()))))
    if isinstance(model, str | os.PathLike):
        path = Path(os.fsdecode(model))
        return printable(path.stem if path.suffix.lower() in (".onnx", ".pt2") else path.name)
    if is_torch(model, "nn.Module"):
        return type(getattr(model, "_orig_mod", model)).__name__
    return printable(str(model.graph.name)) if type(model).__name__ == "ModelProto" else ""


@contextmanager
def noting_modules() -> Iterator[dict[str, str]]:
    """Gathers, from the imports inside, the module of each layer whose name does not give it."""
    modules: dict[str, str] = {}
    token = _MODULES.set(modules)
    try:
        yield modules
    finally:
        _MODULES.reset(token)


def note_module(layer: str, node: Any) -> None:
    """Of an ONNX node: as PyTorch's exporter recorded it, or else as its weights are named."""
    modules = _MODULES.get()
    if modules is None or layer in modules:
        return
    scopes = next((each.value for each in node.metadata_props if each.key == _SCOPES_KEY), None)
    scope = _LAST_SCOPE.search(scopes) if isinstance(scopes, str) else None
    second = node.input[1] if len(node.input) > 1 else None
    owner = second.removesuffix(_WEIGHTS) if isinstance(second, str) and second.endswith(_WEIGHTS) else ""
    if scope:
        # A convolution into which the exporter folded a norm has the norm's scope, and weights from beside it.
        is_beside = owner and owner.rpartition(".")[0] == scope[1].rpartition(".")[0]
        modules[layer] = owner if is_beside and node.op_type == "Conv" else scope[1]
    elif owner and "/" not in layer and "." not in layer:
        modules[layer] = owner
