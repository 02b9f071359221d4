"""From a model to an executable."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tilecast import _core, _target
from tilecast._arguments import PathLike, checked_integer, checked_path
from tilecast._errors import InputError
from tilecast._executable import Executable
from tilecast._frontends import import_model

if TYPE_CHECKING:
    import onnx
    import torch

    Model: TypeAlias = PathLike | onnx.ModelProto | torch.nn.Module | torch.export.ExportedProgram

PRECISIONS = ("dlf16", "f16", "bf16", "f32")
Shapes = Mapping[str, int | Sequence[int]]


def compile(
    model: Model,
    target: PathLike | _target.Target = "atom",
    *,
    precision: str | None = None,
    devices: int = 1,
    shapes: Shapes | None = None,
    example_inputs: Any = None,
    dump: PathLike | None = None,
) -> Executable:
    """Compiles a model.

    Args:
        model: The path of an .onnx or .pt2 file, an `onnx.ModelProto`, a `torch.nn.Module` or an `ExportedProgram`.
        target: "atom", "rebel100", or anything that `tilecast.target` takes or returns.
        precision: "dlf16", "f16", "bf16" or "f32". By default, the chip's own 16-bit type.
        devices: How many devices to spread the model over.
        shapes: Sizes for dynamic dimensions: `{"input": (1, 3, 224, 224)}` or `{"batch": 1}`.
        example_inputs: For a `torch.nn.Module`: a tuple of its arguments, or a dict of its keywords.
        dump: A folder that receives one text file per stage.
    """
    return compile_without(
        (), model, target, precision=precision, devices=devices, shapes=shapes, example_inputs=example_inputs, dump=dump
    )


def compile_without(
    optimisations: Iterable[str],
    model: Model,
    target: PathLike | _target.Target = "atom",
    *,
    precision: str | None = None,
    devices: int = 1,
    shapes: Shapes | None = None,
    example_inputs: Any = None,
    dump: PathLike | None = None,
) -> Executable:
    """`compile` with some members of `_core.Optimisations` turned off, to measure what they gain."""
    return compile_graph(
        lambda: import_model(model, shapes, example_inputs), target, precision, devices, dump, optimisations
    )


def compile_graph(
    make_graph: Callable[[], _core.Graph | _core.Module],
    target: PathLike | _target.Target,
    precision: str | None,
    devices: int,
    dump: PathLike | None = None,
    without: Iterable[str] = (),
    *,
    timing_only: bool = False,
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
    return Executable(_core.compile(make_graph(), chip._core, precision, devices, folder, enabled, timing_only))
