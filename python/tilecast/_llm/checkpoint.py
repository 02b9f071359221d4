"""A checkpoint's tensors, mapped where they lie. The safetensors package would copy each one."""

import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._errors import FileError, UnsupportedError
from tilecast._files import parse_json, reading
from tilecast._frontends.files import map_file
from tilecast._llm.source import Source

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000


def read_weights(source: Source) -> dict[str, _core.Constant] | None:
    """None if the source has no safetensors files."""
    single = source.find(_SINGLE)
    paths = _shards(source) if single is None else [single]
    return {name: tensor for path in paths for name, tensor in _read_file(path).items()} if paths else None


def _shards(source: Source) -> list[Path]:
    index = source.json(_INDEX)
    if not index:
        return []
    files = index.get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(f, str) and Path(f).name == f for f in files.values()):
        raise FileError(f"the {_INDEX} of {source.name} must map each tensor to a file beside it; fetch it again")
    paths = []
    for file in sorted(set(files.values())):
        path = source.find(file)
        if path is None:
            raise FileError(f"the shard {file} is missing from {source.name}, whose index lists it; fetch it again")
        paths.append(path)
    return paths


def _read_file(path: Path) -> dict[str, _core.Constant]:
    try:
        with reading(path):
            contents = np.frombuffer(map_file(path, "the checkpoint") if path.stat().st_size else b"", np.uint8)
        header_bytes = int.from_bytes(contents[:_LENGTH_BYTES].tobytes(), "little")
        if header_bytes > min(len(contents) - _LENGTH_BYTES, _MAX_HEADER_BYTES):
            raise ValueError("its header does not fit in it")
        data_start = _LENGTH_BYTES + header_bytes
        header = parse_json(contents[_LENGTH_BYTES:data_start].tobytes(), f"the header of {path}")
        header.pop("__metadata__", None)
        return {name: _tensor(name, record, contents[data_start:]) for name, record in header.items()}
    except (ValueError, TypeError, KeyError) as error:
        raise FileError(f"{path} is not a whole safetensors file ({error}); fetch it again") from None


def _tensor(name: str, record: dict[str, Any], data: NDArray[np.uint8]) -> _core.Constant:
    if record["dtype"] not in _DTYPES:
        raise UnsupportedError(
            f"the tensor {name!r} is stored as {record['dtype']}; give a checkpoint in {', '.join(_DTYPES)}"
        )
    dtype, shape, (start, end) = np.dtype(_DTYPES[record["dtype"]]), record["shape"], record["data_offsets"]
    if not all(isinstance(size, int) and 0 <= size <= len(data) for size in (*shape, start, end)):
        raise ValueError(f"{name!r} reaches past its end")
    if end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the bytes of {name!r} do not match its shape")
    return _core.Constant(dtype, shape, data[start:end])
