"""A checkpoint's tensors, mapped where they lie. The safetensors package would copy each one."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilecast._errors import FileError, ModelError, UnsupportedError
from tilecast._files import parse_json, reading
from tilecast._frontends.files import map_file
from tilecast._llm.source import Source

_SINGLE = "model.safetensors"
_INDEX_SUFFIX = ".index.json"
_ADAPTER = "adapter_config.json"
FLOATS = ("F64", "F32", "F16", "BF16")
_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": np.uint8,
    "I8": np.int8,
    "U8": np.uint8,
    "I32": np.int32,
    "I64": np.int64,
}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000


@dataclass(frozen=True)
class StoredTensor:
    name: str
    stored_as: str  # as safetensors names the type
    shape: list[int]
    data: NDArray[np.uint8]

    def array(self, types: Sequence[str], shape: Sequence[int], *, is_exact: bool = True) -> NDArray[Any]:
        """Refuses another type or shape. Unless `is_exact`, axes of one element may be missing."""
        if self.stored_as not in types:
            raise UnsupportedError(
                f"the tensor {self.name!r} is stored as {self.stored_as}; give a checkpoint with it in "
                f"{', '.join(types)}, or one whose quantization_config describes it"
            )
        has_long_axes = [size for size in self.shape if size != 1] == [size for size in shape if size != 1]
        if self.shape != list(shape) and (is_exact or not has_long_axes):
            raise ModelError(
                f"the checkpoint's tensor '{self.name}' is {self.shape}, but its config.json calls for {list(shape)}"
            )
        return np.reshape(self.data.view(np.dtype(_TYPES[self.stored_as])), shape)

    def equals(self, other: "StoredTensor") -> bool:
        mine, theirs = (each.array(FLOATS, each.shape) for each in (self, other))
        if self.stored_as == other.stored_as:
            return self.shape == other.shape and np.array_equal(self.data, other.data)
        return self.shape == other.shape and np.array_equal(mine.astype(np.float32), theirs.astype(np.float32))


def read_weights(source: Source, named_file: object = None) -> dict[str, StoredTensor] | None:
    """None if the source has no safetensors files. `named_file` is the config's `transformers_weights`."""
    if named_file is not None and not (_is_beside(named_file) and source.find(str(named_file))):
        raise FileError(
            f"the config's transformers_weights is {reprlib.repr(named_file)}, but no such file is beside it"
        )
    first = str(named_file or (_SINGLE if source.find(_SINGLE) else _SINGLE + _INDEX_SUFFIX))
    if source.find(first) is None:
        return None
    if source.find(_ADAPTER):
        raise UnsupportedError(
            f"{source.name} has an {_ADAPTER}, and adapters are not applied. Merge it into the weights with PEFT's "
            "merge_and_unload, or remove it"
        )
    tensors: dict[str, StoredTensor] = {}
    for file in _shards(source, first) if first.endswith(_INDEX_SUFFIX) else [first]:
        path = source.find(file)
        if path is None:
            raise FileError(f"the shard {file} is missing from {source.name}, whose index lists it; fetch it again")
        tensors |= _read_file(path)
    return tensors


def _is_beside(file: object) -> bool:
    return isinstance(file, str) and Path(file).name == file


def _shards(source: Source, index: str) -> list[str]:
    files = source.json(index).get("weight_map")
    if not isinstance(files, dict) or not all(map(_is_beside, files.values())):
        raise FileError(f"the {index} of {source.name} must map each tensor to a file beside it; fetch it again")
    return sorted(set(files.values()))


def _read_file(path: Path) -> dict[str, StoredTensor]:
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


def _tensor(name: str, record: dict[str, Any], data: NDArray[np.uint8]) -> StoredTensor:
    """Its type matters only if the model uses it."""
    stored_as, shape, (start, end) = record["dtype"], record["shape"], record["data_offsets"]
    if not all(isinstance(size, int) and size >= 0 for size in (*shape, start, end)) or end > len(data):
        raise ValueError(f"{name!r} reaches past its end")
    if stored_as in _TYPES and end - start != math.prod(shape) * np.dtype(_TYPES[stored_as]).itemsize:
        raise ValueError(f"the bytes of {name!r} do not match its shape")
    return StoredTensor(name, stored_as, shape, data[start:end])
