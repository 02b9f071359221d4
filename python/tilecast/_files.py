"""Reads text and JSON, with a FileError for whatever goes wrong."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilecast._errors import FileError

_MAX_TEXT_BYTES = 1 << 28


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None


def _checked_size(path: Path) -> Path:
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise FileError(f"{path} is too large to be the text file that is needed here; check the path")
    return path


def read_text(path: Path) -> str:
    with reading(path):
        try:
            return _checked_size(path).read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise FileError(f"{path} is not text in UTF-8; save it as that, or check the path") from None


def parse_json(text: str | bytes, origin: object) -> dict[str, Any]:
    try:
        contents = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{origin} is not valid JSON ({error}); fetch or write it again") from None
    if not isinstance(contents, dict):
        raise FileError(f"{origin} must hold a JSON object, not a {type(contents).__name__}")
    return contents


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return parse_json(_checked_size(path).read_bytes(), path)
