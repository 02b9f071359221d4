"""Lifts the weights out of a serialised model before protobuf sees it, because protobuf would copy them twice."""

from collections.abc import Callable, Iterator

import onnx
from google.protobuf.message import DecodeError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError("a number is cut short")


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's key, its payload, and all of its bytes."""
    end = 0
    while end < len(message):
        start = end
        key, payload = _varint(message, start)
        if key & 7 == _VARINT:
            _, end = _varint(message, payload)
        elif key & 7 == _LENGTH_DELIMITED:
            size, payload = _varint(message, payload)
            end = payload + size
        elif key & 7 in _FIXED_SIZES:
            end = payload + _FIXED_SIZES[key & 7]
        else:
            raise DecodeError("a field is of no known kind")
        if key >> 3 == 0 or end > len(message):
            raise DecodeError("a field is unnumbered or cut short")
        yield key, message[payload:end], message[start:end]


def _replace(message: memoryview, number: int, change: Callable[[memoryview], bytes]) -> bytes:
    parts: list[bytes | memoryview] = []
    for key, payload, whole in _fields(message):
        if key == number << 3 | _LENGTH_DELIMITED:
            changed = change(payload)
            parts += [_encode_varint(key), _encode_varint(len(changed)), changed]
        else:
            parts.append(whole)
    return b"".join(parts)


def parse_without_weights(data: memoryview) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model with its initialisers' raw data emptied, and views of that data by the initialiser's position."""
    weights: dict[int, memoryview] = {}
    position = -1

    def lift(raw_data: memoryview) -> bytes:
        weights[position] = raw_data
        return b""

    def strip_tensor(tensor: memoryview) -> bytes:
        nonlocal position
        position += 1
        return _replace(tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER, lift)

    def strip_graph(graph: memoryview) -> bytes:
        return _replace(graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, strip_tensor)

    return onnx.ModelProto.FromString(_replace(data, onnx.ModelProto.GRAPH_FIELD_NUMBER, strip_graph)), weights
