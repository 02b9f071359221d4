"""Opens a model's file, whatever its format."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from tilecast import _core
from tilecast._errors import FileError

STATE_DICT_REMEDY = (
    "Build the model in PyTorch and load the weights into it; then give tilecast.compile the module and "
    "example_inputs, or save it with torch.export.save or torch.onnx.export"
)

_mapped: ContextVar[list[tuple[Path, _core.MappedFile]] | None] = ContextVar("mapped", default=None)


@contextmanager
def unchanged_files() -> Iterator[None]:
    """Raises FileError, in place of any result or error, if a file that was mapped inside has since been written to."""
    mapped: list[tuple[Path, _core.MappedFile]] = []
    token = _mapped.set(mapped)
    try:
        yield
    finally:
        _mapped.reset(token)
        if changed := [path for path, file in mapped if file.has_changed]:
            raise FileError(f"'{changed[0]}' changed while it was being read; try again once it has been written")


def map_file(path: Path, what: str) -> memoryview:
    """Whatever reads the result must do so inside `unchanged_files`."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"{what} '{path}' is {'a folder' if path.is_dir() else 'not a regular file'}; give a file")
        if status.st_size == 0:
            raise FileError(f"{what} '{path}' is empty; download or export it again")
    except FileNotFoundError:
        raise FileError(f"{what} '{path}' does not exist; check the path") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {what} '{path}': {getattr(error, 'strerror', error)}") from None
    file = _core.MappedFile(path)
    if (mapped := _mapped.get()) is not None:
        mapped.append((path, file))
    data = np.asarray(file.bytes()).data
    if bytes(data[:23]) == b"version https://git-lfs":
        raise FileError(f"{what} '{path}' is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    return data
