"""Opens a model's file, whatever its format."""

import mmap
import stat
from pathlib import Path

from tilecast._errors import FileError

STATE_DICT_REMEDY = (
    "Build the model in PyTorch and load the weights into it; then give tilecast.compile the module and "
    "example_inputs, or save it with torch.export.save or torch.onnx.export"
)


def map_file(path: Path, what: str) -> memoryview:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"{what} '{path}' is {'a folder' if path.is_dir() else 'not a regular file'}; give a file")
        if status.st_size == 0:
            raise FileError(f"{what} '{path}' is empty; download or export it again")
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except FileNotFoundError:
        raise FileError(f"{what} '{path}' does not exist; check the path") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {what} '{path}': {getattr(error, 'strerror', error)}") from None
    if bytes(data[:23]) == b"version https://git-lfs":
        raise FileError(f"{what} '{path}' is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    return data
