"""Inputs from .npy files, and outputs to an .npz file."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._errors import FileError
from tilecast._files import reading


def read_array(path: str) -> NDArray[Any]:
    with reading(path), Path(path).open("rb") as file:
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


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Not through numpy.savez, which takes names as keywords and so cannot store one called "file"."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no bfloat16, and float32 holds it exactly.
                np.lib.format.write_array(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
    _core.write_file(path, contents.getvalue())
