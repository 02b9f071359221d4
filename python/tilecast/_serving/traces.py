"""Reads a file of requests. trace_rows.py has the formats."""

import json
import math
import re
import reprlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tilecast._errors import FileError
from tilecast._files import read_text, reading
from tilecast._serving.dates import DayError, day_starts, split_moment
from tilecast._serving.request import MAX_ARRIVAL_S, MAX_HASH, MAX_TOKENS, Request
from tilecast._serving.trace_rows import Rows, read_rows

_T = TypeVar("_T")
_MAX_BYTES = 1 << 27
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_AMBIGUOUS = "could have a thousands mark or a decimal mark; save the file with plain numbers and commas between them"


class Trace(NamedTuple):
    requests: list[Request]
    has_arrivals: bool  # otherwise each is 0


def read_trace(path: Path) -> Trace:
    with reading(path):
        if path.stat().st_size > _MAX_BYTES:
            raise FileError(f"{path} is larger than the {_MAX_BYTES >> 20} MiB that a trace may be; give a part of it")
    rows = read_rows(path, read_text(path))
    reader = _Reader(path, rows)
    for line, cells in rows.cells:
        reader.add(line, *cells)
    return Trace(reader.finish(), rows.has_arrivals)


class _Reader:
    """Its functions of one cell raise a ValueError that says what is wrong with it."""

    def __init__(self, path: Path, rows: Rows) -> None:
        self._path, self._rows, self._format = path, rows, rows.format
        self._requests: list[Request] = []
        self._failed_lines: list[int] = []
        self._days: list[str] = []  # of each request, if the trace has dates
        self._first_lines: dict[str, int] = {}  # of each day
        self._first_pointed: dict[bool, tuple[int, str]] = {}  # times with a point, by whether it could mark thousands

    def add(self, line: int, arrival: Any, prompt: Any, reply: Any, hashes: Any) -> None:
        format_, arrival_s = self._format, 0.0
        if format_.logs_failures and _number(reply) == 0:
            self._failed_lines.append(line)
            return
        if format_.units_per_s is None:
            day, arrival_s = self._read(line, format_.arrival, str(arrival or ""), split_moment)
            self._days.append(day)
            self._first_lines.setdefault(day, line)
        elif self._rows.has_arrivals:
            arrival_s = self._read(line, format_.arrival, arrival, self._seconds)
            if self._rows.separator == ";" and "." in arrival:
                self._first_pointed.setdefault(bool(_GROUPED.fullmatch(arrival)), (line, arrival))
        prompt_tokens = self._read(line, format_.prompt, prompt, self._count)
        new_tokens = self._read(line, format_.reply, reply, self._count)
        prefix = () if hashes in (None, "") else self._read(line, format_.hashes, hashes, _hashes)
        self._requests.append(Request(arrival_s, prompt_tokens, new_tokens, prefix, format_.hash_tokens))

    def finish(self) -> list[Request]:
        if not self._requests:
            but = " but those that failed" if self._failed_lines else ""
            raise FileError(f"{self._path} holds no requests{but}; a trace has one row for each")
        if self._first_pointed.keys() == {True}:
            line, cell = self._first_pointed[True]
            raise self._error(line, self._format.arrival, cell, _AMBIGUOUS)
        if self._failed_lines:
            warnings.warn(
                f"{self._path}: the rows with no {self._format.reply} are requests that failed, and are left out "
                f"({len(self._failed_lines):,}, from {self._rows.unit} {self._failed_lines[0]})",
                stacklevel=2,
            )
        return self._from_first_moment() if self._days else self._requests

    def _from_first_moment(self) -> list[Request]:
        try:
            starts = day_starts(self._first_lines)
        except DayError as error:
            day, fault = error.args
            raise self._error(self._first_lines[day], self._format.arrival, day, fault) from None
        times = [starts[day] + request.arrival_s for day, request in zip(self._days, self._requests, strict=True)]
        first = min(times)
        return [Request(round(time - first, 7), *each[1:]) for time, each in zip(times, self._requests, strict=True)]

    def _read(self, line: int, column: str, cell: Any, read: Callable[[Any], _T]) -> _T:
        if cell is None or cell == "":
            raise FileError(f"{self._rows.unit} {line} of {self._path} has no {column}; fill it in, or remove the row")
        try:
            return read(cell)
        except ValueError as error:
            raise self._error(line, column, cell, str(error)) from None

    def _error(self, line: int, column: str, cell: Any, fault: str) -> FileError:
        shown = repr(cell[:60]) if isinstance(cell, str) else reprlib.repr(cell)
        return FileError(f"{self._rows.unit} {line} of {self._path} has {shown} for {column}, which {fault}")

    def _seconds(self, cell: Any) -> float:
        if isinstance(cell, str) and "," in cell:
            # Spreadsheets put semicolons between cells where numbers have decimal commas.
            if self._rows.separator != ";" and _GROUPED.fullmatch(cell):
                raise ValueError(_AMBIGUOUS)
            cell = cell.replace(",", ".")
        seconds = _number(cell) / (self._format.units_per_s or 1)
        if not 0 <= seconds <= MAX_ARRIVAL_S:
            raise ValueError(f"is not a plain number from 0 to {MAX_ARRIVAL_S:g} seconds; mend or remove the row")
        return seconds

    def _count(self, cell: Any) -> int:
        if isinstance(cell, str) and not cell.isdecimal():
            decimal_mark = "," if self._rows.separator == ";" else "."
            grouped = _GROUPED.fullmatch(cell)
            if grouped and self._rows.separator != "," and cell.endswith("000"):
                raise ValueError(_AMBIGUOUS)
            cell = cell.replace(grouped[1], "") if grouped and grouped[1] != decimal_mark else cell.replace(",", ".")
        number = _number(cell)
        if not (1 <= number <= MAX_TOKENS and number.is_integer()):
            raise ValueError(f"is not a whole number from 1 to {MAX_TOKENS} in plain digits; mend or remove the row")
        return int(number)


def _number(cell: Any) -> float:
    try:
        return math.nan if isinstance(cell, bool) else float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _hashes(cell: Any) -> tuple[int, ...]:
    with suppress(TypeError, ValueError, RecursionError):
        given = json.loads(cell) if isinstance(cell, str) else cell
        if isinstance(given, list) and all(type(each) is int or _number(each).is_integer() for each in given):
            return tuple(int(each) & MAX_HASH for each in given)
    raise ValueError("is not a list of whole numbers; mend or remove the row")
