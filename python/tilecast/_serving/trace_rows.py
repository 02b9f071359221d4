"""Finds a trace's format from its column names, and gives its rows, from CSV or from JSON."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilecast._errors import FileError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_NO_DATA = ("```", "//", "#")  # a code fence, or a comment


@dataclass(frozen=True)
class Format:
    name: str
    arrival: str
    prompt: str
    reply: str
    units_per_s: int | None = 1  # None for dates
    hashes: str = ""
    hash_tokens: int = 0
    needs_arrivals: bool = True
    logs_failures: bool = False  # as rows with no new tokens

    @property
    def columns(self) -> tuple[str, str, str, str]:
        return self.arrival, self.prompt, self.reply, self.hashes

    @property
    def required(self) -> tuple[str, ...]:
        return self.columns[0 if self.needs_arrivals else 1 : 3]


FORMATS = (
    Format("Tilecast", "arrival_s", "prompt_tokens", "new_tokens"),
    Format("Azure", "TIMESTAMP", "ContextTokens", "GeneratedTokens", units_per_s=None),
    Format("BurstGPT", "Timestamp", "Request tokens", "Response tokens", logs_failures=True),
    Format("Mooncake", "timestamp", "input_length", "output_length", 1000, hashes="hash_ids", hash_tokens=512),
    Format("Vidur", "arrived_at", "num_prefill_tokens", "num_decode_tokens", needs_arrivals=False),
)


@dataclass(frozen=True)
class Rows:
    format: Format
    has_arrivals: bool
    cells: Iterator[tuple[int, Sequence[Any]]]  # by line, in the order of the format's columns
    separator: str = ","
    unit: str = "line"


def read_rows(path: Path, text: str) -> Rows:
    """`text` has Unix line ends."""
    lines = enumerate(map(str.strip, io.StringIO(text)), 1)
    content = ((number, line) for number, line in lines if line and not line.startswith(_NO_DATA))
    first = next(content, None)
    if first is None:
        raise FileError(f"{path} is empty; a trace has one row for each request")
    if re.match(r"\[\s*(\{|\]|$)", first[1]):
        return _json_rows(path, enumerate(_parsed(path, 1, text), 1), "record")
    if first[1].startswith("{"):
        records = itertools.chain([first], content)
        return _json_rows(path, ((at, _parsed(path, at, line.rstrip(","))) for at, line in records), "line")
    return _table_rows(path, text)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _missing(format_: Format, names: Iterable[str]) -> list[str]:
    keys = set(map(_key, names))
    return [column for column in format_.required if _key(column) not in keys]


def _header(path: Path, candidates: Sequence[Sequence[str]]) -> tuple[int, Format]:
    """The first list of names that is a format's."""
    pairs = list(itertools.product(range(len(candidates)), FORMATS))
    for at, format_ in pairs:
        if not _missing(format_, candidates[at]):
            return at, format_
    at, nearest = max(pairs, key=lambda pair: len(pair[1].required) - len(_missing(pair[1], candidates[pair[0]])))
    if len(missing := _missing(nearest, candidates[at])) == 1:
        raise FileError(f"{path} looks like a trace of {nearest.name}'s, but has no column {missing[0]}; add it")
    known = "; ".join(f"{', '.join(each.required)} ({each.name})" for each in FORMATS)
    raise FileError(f"{path} has no header of a trace. Its columns must be named as one of: {known}")


def _places(path: Path, format_: Format, names: Sequence[str]) -> list[int | None]:
    keys = list(map(_key, names))
    for column in format_.columns:
        if column and keys.count(_key(column)) > 1:
            raise FileError(f"{path} has two columns named {column}; rename the one that you added")
    return [keys.index(_key(column)) if column and _key(column) in keys else None for column in format_.columns]


def _parsed(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = line + error.lineno - 1, error.msg
    except (ValueError, RecursionError):
        cause = "a number is too long, or lists are nested too deeply"
    raise FileError(f"line {line} of {path} is not JSON ({cause}); write one whole object on each line")


def _json_rows(path: Path, records: Iterator[tuple[int, Any]], unit: str) -> Rows:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for at, record in records:
            if not isinstance(record, dict):
                raise FileError(f"{unit} {at} of {path} is not a JSON object; mend or remove it")
            yield at, record

    rest = objects()
    first = next(rest, None)
    if first is None:
        return Rows(FORMATS[0], True, iter(()))
    names = list(first[1])
    _, format_ = _header(path, [names])
    places = _places(path, format_, names)
    keys = [column if at is None else names[at] for column, at in zip(format_.columns, places, strict=True)]
    cells = ((at, [record.get(key) for key in keys]) for at, record in itertools.chain([first], rest))
    return Rows(format_, places[0] is not None, cells, unit=unit)


def _records(path: Path, lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = skipped + 1
    try:
        for cells in reader:
            yield start, cells
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise FileError(f"line {start} of {path} is not CSV ({error}); check its quotes, or the path") from None


def _table_rows(path: Path, text: str) -> Rows:
    top = itertools.islice(io.StringIO(text), _MOST_TITLE_LINES)
    splits = [(at, separator, line) for at, line in enumerate(top) for separator in _SEPARATORS]
    candidates = [next(_records(path, [line], separator, at))[1] for at, separator, line in splits]
    chosen, format_ = _header(path, candidates)
    (header_at, separator, _), names = splits[chosen], candidates[chosen]
    places = _places(path, format_, names)

    def cells() -> Iterator[tuple[int, list[str | None]]]:
        body = itertools.islice(io.StringIO(text), header_at + 1, None)
        for line, row in _records(path, body, separator, header_at + 1):
            if not "".join(row).strip() or row == names or row[0].startswith(_NO_DATA[0]):
                continue
            if "".join(row[len(names) :]).strip():
                raise FileError(
                    f"line {line} of {path} has more cells than the header; take the thousands commas or decimal "
                    "commas out of its numbers, or give its last column a name"
                )
            yield line, [None if at is None or at >= len(row) else row[at].strip() for at in places]

    return Rows(format_, places[0] is not None, cells(), separator)
