"""Dataclasses and other objects that hold tensors, such as a cache, as the dicts that PyTorch can trace."""

import copy
import dataclasses
import enum
import sys
import types
from typing import Any

import torch
from torch.utils import _pytree as pytree

_OPAQUE_PACKAGES = {*sys.stdlib_module_names, "numpy", "torch", "tilecast"}


def is_record(value: object) -> bool:
    """An object of the model's own that is no more than its attributes."""
    if isinstance(value, type | enum.Enum | torch.Tensor | torch.nn.Module):
        return False
    is_own = hasattr(value, "__dict__") and str(type(value).__module__).partition(".")[0] not in _OPAQUE_PACKAGES
    return is_own or dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace)


def opened(tree: Any, outer: tuple[int, ...] = ()) -> Any:
    """Each record becomes a dict: of a dataclass's tensors and numbers, or of another object's public tensors."""

    def open_leaf(leaf: Any) -> Any:
        if not is_record(leaf):
            return leaf
        if id(leaf) in outer:
            return {}
        if dataclasses.is_dataclass(leaf):
            names, kinds = [field.name for field in dataclasses.fields(leaf)], (torch.Tensor, int, float)
        else:
            names, kinds = [name for name in vars(leaf) if not name.startswith("_")], (torch.Tensor,)  # type: ignore[assignment]
        parts = {name: opened(getattr(leaf, name, None), (*outer, id(leaf))) for name in names}
        return {name: part for name, part in parts.items() if pytree.tree_any(lambda x: isinstance(x, kinds), part)}

    return pytree.tree_map(open_leaf, tree)


def _filled(tree: Any, contents: Any) -> Any:
    def fill_leaf(leaf: Any, content: Any) -> Any:
        if not is_record(leaf):
            return content
        for name, part in content.items():
            object.__setattr__(leaf, name, _filled(getattr(leaf, name), part))
        return leaf

    return pytree.tree_map(fill_leaf, tree, contents)


def closed(example: Any, contents: Any) -> Any:
    """Undoes `opened`, with these contents in copies of the example's records."""
    tensors = {id(each): each for each in pytree.tree_leaves(opened(example)) if isinstance(each, torch.Tensor)}
    return _filled(pytree.tree_map_only(is_record, lambda each: copy.deepcopy(each, dict(tensors)), example), contents)
