"""The flags that several commands share, and how their text is read."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast._cli.paths import EXECUTABLE_SUFFIX, model_path
from tilecast._target import TargetValue

DEFAULT_TARGET = "atom"

Source = Annotated[
    Path,
    typer.Argument(metavar="MODEL", parser=model_path, help="An ONNX or .pt2 file, or a model's hub name or folder."),
]
Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", parser=model_path, help=f"An ONNX, .pt2 or {EXECUTABLE_SUFFIX} file, or a hub name or folder."
    ),
]
TargetName = Annotated[
    str | None,
    typer.Option("--target", metavar="NAME", help=f"A chip, a card or a TOML file; by default {DEFAULT_TARGET}."),
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the target.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1,3,224,224", help="Fix an input's shape, or a named dimension (batch=1)."),
]
Buckets = Annotated[
    list[str] | None,
    typer.Option(
        "--buckets",
        "--bucket",
        metavar="NAME=1,4,8",
        help="Compile several sizes of a dimension, or shapes of an input (x=1x8,2x16).",
    ),
]
Bounds = Annotated[
    list[str] | None,
    typer.Option("--bound", metavar="NAME=512", help="The most that a size which depends on data may be."),
]
Io = Annotated[
    str | None,
    typer.Option("--io", metavar="WHERE", help="Time with inputs and outputs on the host (the default) or the device."),
]
Entry = Annotated[
    str | None, typer.Option("--entry", metavar="NAME", help="An entry, or a bucket such as 'main[batch=4]'.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=FILE", help="An .npy file; or, without a name, an .npz file of inputs."),
]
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


def read_bounds(texts: list[str] | None) -> dict[str, int]:
    bounds = dict(assignments("--bound", "NonZero_3=512", texts))
    for name, text in bounds.items():
        if not text.isdecimal():
            raise tilecast.InputError(f"cannot read --bound {name}={text}; a bound is a whole number, like 512")
    return {name: int(text) for name, text in bounds.items()}


def _bucket_sizes(name: str, text: str) -> list[Any]:
    try:
        shapes = [tuple(map(int, part.split("x"))) for part in text.removesuffix(",").split(",")]
    except ValueError:
        raise tilecast.InputError(
            f"cannot read --buckets {name}={text}; give sizes like 1,4,8, or an input's shapes like 1x8,2x16"
        ) from None
    return shapes if "x" in text else [size for (size,) in shapes]


def read_buckets(texts: list[str] | None) -> dict[str, list[Any]]:
    return {name: _bucket_sizes(name, text) for name, text in assignments("--buckets", "batch=1,4,8", texts)}
