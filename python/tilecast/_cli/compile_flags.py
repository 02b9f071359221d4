"""The flags that say how to compile a model. They are declared here once, for every command that takes them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast._cli.array_files import in_order, read_arrays
from tilecast._cli.flag_groups import Command, with_flag_group
from tilecast._cli.options import (
    Bounds,
    Buckets,
    Io,
    Overrides,
    Shapes,
    TargetName,
    chosen_target,
    read_bounds,
    read_buckets,
    read_shapes,
)
from tilecast._cli.paths import already_compiled, is_executable
from tilecast._compile import HOST_USES, PRECISIONS, WEIGHT_FORMATS
from tilecast._files import read_text
from tilecast._parallel import read_parallel


@dataclass(frozen=True)
class CompileFlags:
    """None stands for a flag that was not given."""

    target: TargetName = None
    overrides: Overrides = None
    precision: Annotated[
        str | None, typer.Option(metavar="P", help=f"{', '.join(PRECISIONS)}; by default the chip's own 16-bit type.")
    ] = None
    devices: Annotated[int | None, typer.Option(metavar="N", help="Spread the model over N devices.")] = None
    parallel: Annotated[
        str | None,
        typer.Option(metavar="LAYOUT", help="How, like tensor=2,pipeline=2,data=2,expert; by default chosen."),
    ] = None
    shapes: Shapes = None
    buckets: Buckets = None
    bounds: Bounds = None
    dump: Annotated[Path | None, typer.Option(metavar="DIR", help="Write one text file per compiler stage.")] = None
    weights: Annotated[
        str | None, typer.Option(metavar="W", help=f"Store only the weights narrow: {', '.join(WEIGHT_FORMATS)}.")
    ] = None
    calibration: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="For int8 and fp8: an .npz file with one sample's inputs, or a language model's text."
        ),
    ] = None
    host: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"Ops on the host: {', '.join(HOST_USES)}; by default needed.")
    ] = None
    io: Io = None
    decisions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Follow these saved decisions in place of the searches.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The target, and the flags that were given, as keywords of `tilecast.compile`."""
        values = vars(self) | {
            "target": chosen_target(self.target, self.overrides),
            "overrides": None,
            "parallel": None if self.parallel is None else read_parallel(self.parallel),
            "shapes": read_shapes(self.shapes) or None,
            "buckets": read_buckets(self.buckets) or None,
            "bounds": read_bounds(self.bounds) or None,
            "calibration": map(in_order, map(read_arrays, self.calibration)) if self.calibration else None,
        }
        return {name: value for name, value in values.items() if value is not None}

    def language_model_arguments(self) -> dict[str, Any]:
        """The same, where each calibration file is a text."""
        texts = {"calibration": [read_text(path) for path in self.calibration]} if self.calibration else {}
        return self.arguments() | texts

    def files(self) -> list[str | Path | None]:
        """Those that the flags may name for reading."""
        return [self.target, self.decisions, *(self.calibration or ())]

    def load_or_compile(self, model: Path, example_inputs: Any = None) -> tilecast.Executable:
        if not is_executable(model):
            return tilecast.compile(model, example_inputs=example_inputs, **self.arguments())
        if self != CompileFlags():
            raise already_compiled(model)
        return tilecast.load(model)


def with_compile_flags(*names: str) -> Callable[[Command], Command]:
    """These fields, or else all, in place of a command's parameter `flags`."""
    return with_flag_group(CompileFlags, "flags", *names)
