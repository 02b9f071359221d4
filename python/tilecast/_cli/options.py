"""The flags that several commands share, and how their text is read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast._cli.array_files import read_arrays
from tilecast._compile import HOST_USES, PRECISIONS, WEIGHT_FORMATS
from tilecast._target import TargetValue

EXECUTABLE_SUFFIX = ".tcast"
_EXECUTABLE_MAGIC = b"TILECAST"
DEFAULT_TARGET = "atom"

Source = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file.")]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help=f"An ONNX or .pt2 file, or a compiled {EXECUTABLE_SUFFIX} file.")
]
TargetName = Annotated[
    str | None,
    typer.Option("--target", metavar="NAME", help=f"A chip, a card or a TOML file; by default {DEFAULT_TARGET}."),
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the target.")]
Precision = Annotated[
    str | None,
    typer.Option("--precision", metavar="P", help=f"{', '.join(PRECISIONS)}; by default the chip's own 16-bit type."),
]
Weights = Annotated[
    str | None,
    typer.Option("--weights", metavar="W", help=f"Store only the weights narrow: {', '.join(WEIGHT_FORMATS)}."),
]
Calibration = Annotated[
    list[Path] | None,
    typer.Option("--calibration", metavar="FILE", help="For int8 and fp8: an .npz file with one sample's inputs."),
]
Devices = Annotated[int | None, typer.Option("--devices", metavar="N", help="Spread the model over N devices.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1,3,224,224", help="Fix an input's shape, or a named dimension (batch=1)."),
]
Host = Annotated[
    str | None,
    typer.Option("--host", metavar="WHEN", help=f"Ops on the host: {', '.join(HOST_USES)}; by default needed."),
]
Dump = Annotated[Path | None, typer.Option("--dump", metavar="DIR", help="Write one text file per compiler stage.")]
Inputs = Annotated[list[str] | None, typer.Option("--input", metavar="NAME=FILE", help="An .npy file.")]
Trace = Annotated[Path | None, typer.Option("--trace", metavar="FILE", help="Write a Perfetto trace.")]
Report = Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write a report, as one HTML file.")]


def assignments(flag: str, example: str, texts: list[str] | None) -> Iterator[tuple[str, str]]:
    seen = set()
    for text in texts or ():
        name, _, value = text.partition("=")
        if not name or not value:
            raise tilecast.InputError(f"cannot read {flag} {text!r}; write it like {flag} {example}")
        if name in seen:
            raise tilecast.InputError(f"{flag} names {name!r} twice; give it once")
        seen.add(name)
        yield name, value


def target_value(text: str) -> TargetValue:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def chosen_target(name: str | None, overrides: list[str] | None) -> tilecast.Target:
    changes = {key: target_value(text) for key, text in assignments("--set", "dram.gb_per_s=128", overrides)}
    return tilecast.target(DEFAULT_TARGET if name is None else name, changes)


def _shape(name: str, text: str) -> int | tuple[int, ...]:
    try:
        sizes = tuple(int(size) for size in text.removesuffix(",").split(","))
    except ValueError:
        raise tilecast.InputError(
            f"cannot read --shape {name}={text}; sizes are whole numbers, like 1,3,224,224"
        ) from None
    return sizes if "," in text else sizes[0]


def read_shapes(texts: list[str] | None) -> dict[str, int | tuple[int, ...]]:
    return {name: _shape(name, text) for name, text in assignments("--shape", "image=1,3,224,224", texts)}


@dataclass(frozen=True)
class CompileFlags:
    """None stands for a flag that was not given."""

    target: str | None = None
    overrides: list[str] | None = None
    precision: str | None = None
    devices: int | None = None
    shapes: list[str] | None = None
    dump: Path | None = None
    weights: str | None = None
    calibration: list[Path] | None = None
    host: str | None = None

    def arguments(self) -> dict[str, Any]:
        """For `tilecast.compile`."""
        return {
            "target": chosen_target(self.target, self.overrides),
            "precision": self.precision,
            "weights": self.weights,
            "calibration": map(read_arrays, self.calibration) if self.calibration else None,
            "devices": 1 if self.devices is None else self.devices,
            "shapes": read_shapes(self.shapes) or None,
            "host": "needed" if self.host is None else self.host,
            "dump": self.dump,
        }

    def compile(self, model: Path) -> tilecast.Executable:
        return tilecast.compile(model, **self.arguments())

    def load_or_compile(self, model: Path) -> tilecast.Executable:
        if not is_executable(model):
            return self.compile(model)
        if self != CompileFlags():
            raise tilecast.InputError(
                f"{model} is already compiled, so the compile flags cannot apply; drop them, or give the source model"
            )
        return tilecast.load(model)


def is_executable(model: Path) -> bool:
    """By its name, so that a damaged one gets the loader's message, or else by how it starts."""
    if model.suffix == EXECUTABLE_SUFFIX:
        return True
    if not model.is_file():
        return False
    with model.open("rb") as file:
        return file.read(len(_EXECUTABLE_MAGIC)) == _EXECUTABLE_MAGIC


def refuse_compiled(model: Path) -> None:
    if is_executable(model):
        raise tilecast.InputError(f"{model} is already compiled; give the ONNX or .pt2 file")


def refuse_overwriting(model: Path, *outputs: Path | None) -> None:
    taken = [model.resolve()]
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise tilecast.InputError(
                f"writing {output} would replace the model or another output; choose another name"
            )
        taken.append(output.resolve())
