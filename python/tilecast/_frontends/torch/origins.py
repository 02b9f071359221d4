"""Where a node comes from: its layer, and its line in the user's source."""

import re
import traceback
from collections.abc import Iterable
from pathlib import Path

import torch

import tilecast

WRAPPED = "wrapped_by_tilecast"  # the name of the user's module in the one that is traced
_FRAME = re.compile(r'File "([^"]+)", line (\d+), in [^\n]*(?:\n +(?!File ")([^\n]*))?')
_LIBRARIES = tuple(f"{Path(package.__file__ or '').parent}/" for package in (torch, tilecast))
# Dynamo spells a module's path as the expression that reaches it, such as L['self']._modules['fc'].
_DYNAMO_ROOT = re.compile(r"^[LG]\['\w+'\]\.?")
_DYNAMO_CHILD = re.compile(r"(?:_modules)?\['?(\w+)'?\]")


def layer_of(node: torch.fx.Node) -> str:
    """The module's path, followed by the node's name unless the module is one of PyTorch's basic layers."""
    path, kind = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    path = _DYNAMO_CHILD.sub(r".\1", _DYNAMO_ROOT.sub("", path.partition("@")[0])).replace("..", ".").strip(".")
    path = path.removeprefix(WRAPPED).lstrip(".")
    is_basic = "torch.nn.modules." in str(kind) and "transformer" not in str(kind)
    return str(path) if path and is_basic else f"{path}.{node.name}".lstrip(".")


def _innermost(frames: Iterable[tuple[str, object, str | None]]) -> str:
    lines = [
        f" at {file}:{line}" + (f" `{code.strip()}`" if code else "")
        for file, line, code in frames
        if not file.startswith((*_LIBRARIES, "<eval_with_key>", "<frozen", "<string>"))
        and "-packages/torch/" not in file
    ]
    return lines[-1] if lines else ""


def user_line(source: torch.fx.Node | BaseException) -> str:
    """Text such as " at model.py:7 `y = f(x)`", or nothing if PyTorch did not record it."""
    if isinstance(source, torch.fx.Node):
        return _innermost(_FRAME.findall(source.meta.get("stack_trace") or ""))
    frames = traceback.extract_tb(source.__traceback__)
    return _innermost((frame.filename, frame.lineno, frame.line) for frame in frames)
