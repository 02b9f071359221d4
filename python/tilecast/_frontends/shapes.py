"""Gives each of a model's inputs a static shape, from its declaration and the user's `shapes`."""

import difflib
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tilecast._errors import InputError

Shapes = Mapping[str, int | Sequence[int]]
Declared = list[int | str] | None  # a dynamic dimension is its name, or ""; None if even the rank is unknown
FIRST_AXIS = "<first axis>"  # as a name in Shapes: the batch, whatever the model calls it
BATCH = "batch"


class OfferedShapes(dict[str, int | Sequence[int]]):
    """Shapes for several entries, of which each takes only the names that it has."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__(shapes)
        self.known: list[str] = []  # the names that the entry has

    def taken_by(self, declared: Mapping[str, Declared]) -> Shapes:
        """A dynamic first axis without a name, as PyTorch exports it, answers to "batch"."""
        names = {name: name for name in [*declared, *_dimensions(declared)]}
        if next((dims[0] for dims in declared.values() if dims), None) == "":
            names.setdefault(BATCH, FIRST_AXIS)
        self.known[:] = names
        names[FIRST_AXIS] = FIRST_AXIS
        return {names[name]: sizes for name, sizes in self.items() if name in names}


def _dimensions(declared: Mapping[str, Declared]) -> list[str]:
    return sorted({dim for dims in declared.values() for dim in dims or [] if isinstance(dim, str) and dim})


def _text(declared: Declared) -> str:
    return "unknown" if declared is None else f"[{', '.join(str(dim) or '?' for dim in declared)}]"


def _sizes(name: str, given: Any) -> list[int]:
    try:
        sizes = [operator.index(size) for size in (given if hasattr(given, "__len__") else [given])]
    except TypeError:
        sizes = [-1]
    if not all(0 <= size < 2**63 for size in sizes):
        raise InputError(f"the shape for '{name}' is {given!r}, but sizes must be whole numbers, 0 or more")
    return sizes


def _check_names(shapes: Shapes, declared: Mapping[str, Declared]) -> None:
    dimensions = _dimensions(declared)
    for name in shapes:
        if name not in declared and name not in dimensions:
            close = difflib.get_close_matches(str(name), [*declared, *dimensions], n=1)
            raise InputError(
                f"a shape is given for '{name}', but the model's inputs are {list(declared)} and its dynamic "
                f"dimensions are {dimensions}" + (f"; did you mean '{close[0]}'?" if close else "")
            )


def _dimension_sizes(given: Mapping[str, list[int]], declared: Mapping[str, Declared]) -> dict[str, int]:
    """Sizes of named dimensions: as given, or else as they are in the shape given for an input."""
    named = {name: sizes for name, sizes in given.items() if name not in declared}
    for name, sizes in named.items():
        if len(sizes) != 1:
            raise InputError(f"'{name}' is one dimension, so it takes one size, not {sizes}")
    chosen = {name: sizes[0] for name, sizes in named.items()}
    implied: dict[str, int] = {}
    for name, dims in declared.items():
        if name not in given or dims is None:
            continue
        wanted = [chosen.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
        pairs = list(zip(wanted, given[name], strict=False))
        if len(dims) != len(given[name]) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            raise InputError(f"input '{name}' has the shape {_text(wanted)}, which {given[name]} does not fit")
        implied = {dim: size for dim, size in pairs if isinstance(dim, str) and dim} | implied
    return implied | chosen


def _ask_for(missing: Mapping[str, Declared]) -> InputError:
    dims = [dim for declared in missing.values() for dim in declared or [""] if isinstance(dim, str)]
    if all(dims):
        examples: dict[str, Any] = dict.fromkeys(dims, 1)
    else:
        examples = {
            name: tuple(dim if isinstance(dim, int) else 1 for dim in declared or [1])
            for name, declared in missing.items()
        }
    flags = " ".join(f"--shape {name}={','.join(map(str, _sizes(name, sizes)))}" for name, sizes in examples.items())
    listing = ", ".join(f"'{name}' {_text(declared)}" for name, declared in missing.items())
    return InputError(
        f"the model is compiled for fixed shapes, but these inputs have dynamic dimensions: {listing}. "
        f"Give their sizes, as in {flags} (in Python, shapes={examples})"
    )


def _with_batch(declared: Mapping[str, Declared], shapes: Shapes) -> tuple[dict[str, Declared], Shapes]:
    """The first axis of the first input is the batch, as is any axis of that name, and a first axis without one."""
    batch, others = shapes[FIRST_AXIS], {name: sizes for name, sizes in shapes.items() if name != FIRST_AXIS}
    firsts = {name: dims[0] for name, dims in declared.items() if dims}
    if not isinstance(batch, int) or not firsts:
        raise InputError("the model declares no input with an axis that could be the batch; drop --batch")
    name, first = next(iter(firsts.items()))
    if isinstance(first, int) and first != batch:
        raise InputError(f"input '{name}' has a fixed batch of {first}; export the model with a dynamic first axis")
    if first in others:
        raise InputError(f"'{first}' is the batch, which --batch sets; drop it from --shape")
    fixed, named = dict(declared), [first] if isinstance(first, str) and first else []
    for name, dims in declared.items():
        axes = [axis for axis, dim in enumerate(dims or []) if dim in (named if axis else ("", first))]
        if dims and axes:
            fixed[name] = [batch if axis in axes else dim for axis, dim in enumerate(dims)]
            if name in others:
                others[name] = [batch if axis in axes else size for axis, size in enumerate(_sizes(name, others[name]))]
    return fixed, others


def _filled(dims: Declared, usual: list[int]) -> Declared:
    if dims is None:
        return [*usual] or None
    return [dim if isinstance(dim, int) else size for dim, size in zip(dims, usual, strict=True)]


def resolve_shapes(
    declared: Mapping[str, Declared], shapes: Shapes, usual: Mapping[str, list[int]] | None = None
) -> dict[str, list[int]]:
    """The `usual` shape of an input has the sizes that nothing else gives."""
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must map names to sizes, as in {{'input': (1, 3, 224, 224)}}, but is {shapes!r}")
    offered = shapes
    if isinstance(shapes, OfferedShapes):
        shapes = shapes.taken_by(declared)
    if FIRST_AXIS in shapes:
        declared, shapes = _with_batch(declared, shapes)
    _check_names(shapes, declared)
    given = {name: _sizes(name, sizes) for name, sizes in shapes.items()}
    sizes = _dimension_sizes(given, declared)
    resolved: dict[str, list[int]] = {}
    missing: dict[str, Declared] = {}
    for name, dims in declared.items():
        known = None if dims is None else [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
        known = known if usual is None else _filled(known, usual[name])
        if name in given:
            resolved[name] = given[name]
        elif known is not None and all(isinstance(dim, int) for dim in known):
            resolved[name] = [int(dim) for dim in known]
        else:
            missing[name] = known
    if missing:
        for name in offered.keys() - declared.keys() - set(_dimensions(declared)):
            if difflib.get_close_matches(str(name), _dimensions(missing)):
                _check_names({name: offered[name]}, declared)
        raise _ask_for(missing)
    return resolved
