"""Maps a model's file and its external data, and says what is wrong with a file that is not a model."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError, Message

from tilecast._errors import FileError
from tilecast._frontends.files import STATE_DICT_REMEDY, map_file
from tilecast._frontends.onnx.wire import parse_without_weights


def _diagnose(path: Path, head: bytes) -> str:
    if path.suffix.lower() == ".rbln":
        return "is compiled by the vendor's SDK, whose format Tilecast does not read; give the ONNX model it came from"
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return f"is a zip archive or a pickle, such as a PyTorch state dict, and not an ONNX model. {STATE_DICT_REMEDY}"
    if head[8:10] == b'{"':
        return f"is a safetensors state dict, which holds weights but no graph. {STATE_DICT_REMEDY}"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not an ONNX model; download the raw file"
    if head.startswith(b"\x08"):
        return "starts like an ONNX model, but is truncated or damaged; download or export it again"
    return "is not an ONNX model; export the model to ONNX first"


def _tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(part)


def _data_folders(model: Path) -> Iterator[Path]:
    """Where a link to external data may lead."""
    folder = Path(os.path.realpath(model.parent))
    yield from (folder, Path(os.path.realpath(model)).parent)
    # In the Hugging Face cache, CACHE/KIND--NAME/snapshots/ links to its repository's blobs, or the whole cache's.
    for above in folder.parents:
        if above.name == "snapshots" and "--" in above.parent.name:
            yield from (Path(os.path.realpath(owner / "blobs")) for owner in (above.parent, above.parent.parent))


@dataclass
class ModelFile:
    """A model, and the bytes of its weights that are kept outside the proto."""

    proto: onnx.ModelProto
    path: Path | None = None
    weights: dict[int, memoryview] = field(default_factory=dict)  # by position among the graph's initialisers
    _mapped: dict[str, memoryview] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        data = map_file(path, "the model")
        try:
            proto, weights = parse_without_weights(data)
        except DecodeError:
            proto, weights = onnx.ModelProto(), {}
        if not proto.HasField("graph") or (not proto.opset_import and proto.ir_version >= 3):
            raise FileError(f"'{path}' {_diagnose(path, bytes(data[:64]))}")
        return cls(proto, path, weights)

    def external_data(self, tensor: onnx.TensorProto, size_bytes: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._mapped:
            self._mapped[location] = map_file(self._locate(tensor.name, location), "the model's external data")
        data = self._mapped[location]
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size_bytes))
        if offset < 0 or length < 0 or offset + length > len(data):
            raise FileError(
                f"the external data '{location}' has {len(data)} bytes, but tensor '{tensor.name}' is {length} bytes "
                f"at offset {offset}; it is truncated or belongs to another model, so download or export both again"
            )
        return data[offset : offset + length]

    def external_files(self) -> list[str]:
        """Relative to the model's folder."""
        tensors = {
            entry.value: tensor.name
            for tensor in _tensors_in(self.proto)
            for entry in tensor.external_data
            if entry.key == "location" and tensor.data_location == onnx.TensorProto.EXTERNAL
        }
        for location, tensor in tensors.items():
            self._locate(tensor, location)
        return sorted(tensors)

    def _locate(self, tensor: str, location: str) -> Path:
        if self.path is None:
            raise FileError(
                f"tensor '{tensor}' is in the external file '{location}', and a ModelProto does not say which folder "
                "that is in; give the model's path instead"
            )
        written = PureWindowsPath(location)  # which splits at slashes of both kinds
        if not written.anchor and ".." not in written.parts and "\0" not in location:
            path = self.path.parent / location
            if any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in _data_folders(self.path)):
                return path
        raise FileError(
            f"the external data of tensor '{tensor}' is at {location!r}, which is absolute or leads out of the model's "
            "folder; save the model with its data beside it"
        )
