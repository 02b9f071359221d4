"""Reads a sweep's CSV file, as Tilecast wrote it or as a spreadsheet saved it again."""

import csv
import io
import math
from dataclasses import dataclass, field
from pathlib import Path

from tilecast._errors import FileError
from tilecast._files import reading

RESTART = "choose another output, or add --restart to replace it"
_MARKS = {"format", "digest", "status"}  # the columns that make a file a sweep's
_OTHER_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}


@dataclass(frozen=True)
class Sheet:
    titles: list[list[str]] = field(default_factory=list)  # rows above the header
    header: list[str] = field(default_factory=list)
    rows: dict[int, list[str]] = field(
        default_factory=dict
    )  # by line; none is empty, and each is as long as the header


def column_name(heading: str) -> str:
    return heading.strip().lower()


def number_in(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def meaning(text: str) -> str | float:
    """The same for a cell and for what a spreadsheet makes of it: TRUE, 1.0, 1E+03, or text without its apostrophe."""
    text = text.strip().removeprefix("'")
    if (number := number_in(text)) is not None:
        return float(f"{number:.12g}")
    return text.lower() if text.lower() in ("true", "false") else text


def _is_header(cells: list[str]) -> bool:
    return set(map(column_name, cells)) >= _MARKS


def _records(path: Path, text: str, separator: str = ",") -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    records = {}
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                records[reader.line_num] = cells
    except csv.Error as error:
        raise FileError(
            f"line {reader.line_num} of {path} is not CSV ({error}); mend it, or choose another output"
        ) from None
    return records


def _without_header(path: Path, text: str) -> FileError:
    for separator, name in _OTHER_SEPARATORS.items():
        if any(map(_is_header, _records(path, text, separator).values())):
            return FileError(
                f"{path} has {name} between its cells; save it with commas between cells and points in numbers"
            )
    return FileError(f"{path} exists, and is not a sweep's CSV file; {RESTART}")


def read_sheet(path: Path) -> Sheet:
    with reading(path):
        contents = path.read_bytes() if path.exists() else b""
    try:
        text = contents.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FileError(f'{path} is not text in the UTF-8 encoding; save it as "CSV UTF-8", or choose another output')
    records = _records(path, text)
    if not records:
        return Sheet()
    start = next((line for line, cells in records.items() if _is_header(cells)), None)
    if start is None:
        raise _without_header(path, text)
    header, rows = records[start], {}
    for line, cells in records.items():
        if line > start and any(map(str.strip, cells[len(header) :])):
            raise FileError(
                f"line {line} of {path} has more cells than the header; give its last column a name, or take the "
                "thousands commas or decimal commas out of its numbers"
            )
        if line > start and not _is_header(cells):
            rows[line] = (cells + [""] * len(header))[: len(header)]
    return Sheet([cells for line, cells in records.items() if line < start], header, rows)
