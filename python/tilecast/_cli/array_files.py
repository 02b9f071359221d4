"""Inputs from .npy and .npz files, and outputs to an .npz file."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._errors import FileError, InputError
from tilecast._files import reading


def read_array(path: Path) -> NDArray[Any]:
    with reading(path), path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # a damaged header can fail in NumPy's parser in many ways
            raise FileError(f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save") from None


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    with reading(path), path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
        except Exception:  # as above
            raise FileError(f"{path} is not a whole .npz file of numbers; write it with numpy.savez") from None


def input_files(texts: list[str] | None) -> Iterator[tuple[str | None, Path]]:
    """From the values of --input. A file without a name holds arrays by name."""
    for text in texts or ():
        name, equals, path = text.partition("=")
        if text.lower().endswith(".npz") and (not equals or Path(text).is_file()):
            yield None, Path(text)
        elif name and path:
            yield name, Path(path)
        else:
            raise InputError(f"cannot read --input {text!r}; write it like --input image=x.npy, or --input inputs.npz")


def _read_named(name: str, path: Path) -> NDArray[Any]:
    if path.suffix.lower() != ".npz":
        return read_array(path)
    arrays = read_arrays(path)
    if name not in arrays and len(arrays) != 1:
        raise FileError(f"{path} holds the arrays {list(arrays)}, and none is named {name!r}; save it under that name")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def read_inputs(texts: list[str] | None) -> dict[str, NDArray[Any]]:
    inputs: dict[str, NDArray[Any]] = {}
    for name, path in input_files(texts):
        arrays = read_arrays(path) if name is None else {name: _read_named(name, path)}
        if twice := inputs.keys() & arrays.keys():
            raise InputError(f"--input names {min(twice)!r} twice; give it once")
        inputs |= arrays
    return inputs


def in_order(arrays: dict[str, NDArray[Any]]) -> list[Any]:
    """As the arguments of a call. What numpy.savez took by position, and named arr_0 and so on, goes by position."""
    names = [f"arr_{number}" for number in range(len(arrays))]
    return [arrays[name] for name in names] if arrays.keys() == set(names) else [arrays]


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Not through numpy.savez, which takes names as keywords and so cannot store one called "file"."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no bfloat16, and float32 holds it exactly.
                np.lib.format.write_array(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
    _core.write_file(path, contents.getvalue())
