"""From a model to an executable."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tilecast import _core, _target
from tilecast._arguments import PathLike, checked_integer, checked_path
from tilecast._errors import InputError
from tilecast._executable import Executable

if TYPE_CHECKING:
    import onnx

PRECISIONS = ("dlf16", "f16", "bf16", "f32")
Shapes = Mapping[str, int | Sequence[int]]


def compile(
    model: PathLike | onnx.ModelProto,
    target: PathLike | _target.Target = "atom",
    *,
    precision: str | None = None,
    devices: int = 1,
    shapes: Shapes | None = None,
    dump: PathLike | None = None,
) -> Executable:
    """Compiles a model.

    Args:
        model: The path of an ONNX file, or an `onnx.ModelProto`.
        target: "atom", "rebel100", or anything that `tilecast.target` takes or returns.
        precision: "dlf16", "f16", "bf16" or "f32". By default, the chip's own 16-bit type.
        devices: How many devices to spread the model over.
        shapes: Sizes for dynamic dimensions: `{"input": (1, 3, 224, 224)}` or `{"batch": 1}`.
        dump: A folder that receives one text file per stage.
    """
    return compile_without((), model, target, precision=precision, devices=devices, shapes=shapes, dump=dump)


def compile_without(
    optimisations: Iterable[str],
    model: PathLike | onnx.ModelProto,
    target: PathLike | _target.Target = "atom",
    *,
    precision: str | None = None,
    devices: int = 1,
    shapes: Shapes | None = None,
    dump: PathLike | None = None,
) -> Executable:
    """`compile` with some members of `_core.Optimisations` turned off, to measure what they gain."""
    return compile_graph(lambda: _import(model, shapes), target, precision, devices, dump, optimisations)


def compile_graph(
    make_graph: Callable[[], _core.Graph],
    target: PathLike | _target.Target,
    precision: str | None,
    devices: int,
    dump: PathLike | None = None,
    without: Iterable[str] = (),
) -> Executable:
    """Checks the options before it makes the graph, which is slower."""
    enabled = _core.Optimisations()
    for name in without:
        setattr(enabled, name, False)
    chip = _target.target(target)
    if precision is not None and not (isinstance(precision, str) and precision in PRECISIONS):
        raise InputError(f"precision {reprlib.repr(precision)} is not supported; choose from {', '.join(PRECISIONS)}")
    devices = checked_integer("devices", devices, 1)
    folder = None if dump is None else checked_path("dump", dump)
    return Executable(_core.compile(make_graph(), chip._core, precision, devices, folder, enabled))


def _import(model: PathLike | onnx.ModelProto, shapes: Shapes | None) -> _core.Graph:
    # Imported here, because onnx is slow to load and running an executable does not need it.
    from tilecast._frontends.onnx import import_onnx

    return import_onnx(checked_path("model", model) if isinstance(model, str | os.PathLike) else model, shapes)
