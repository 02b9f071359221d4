"""A sweep's CSV file, which is also its record of what is done. docs/sweeps.md defines the format."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from tilecast import _core
from tilecast._errors import FileError
from tilecast._files import reading
from tilecast._sweep.points import Outcome, Point
from tilecast._sweep.subject import Subject
from tilecast._wording import printable

Row = dict[str, str]
FORMAT = 1
_RESTART = "choose another output, or add --restart to replace it"


def cell(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value) if isinstance(value, int) else f"{value:.12g}"
    text = "" if value is None else printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def identity(subject: Subject, point: Point) -> Row:
    """The cells that say which point a row is for."""
    return {column: cell(value) for column, value in {"digest": subject.digest, **point.columns()}.items()}


def _read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    try:
        with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            rows = list(reader)
            is_sweep = not reader.fieldnames or {"format", "digest", "status"} <= set(reader.fieldnames)
    except (UnicodeDecodeError, csv.Error):
        is_sweep = False
    if not is_sweep:
        raise FileError(f"{path} exists, and is not a sweep's CSV file; {_RESTART}")
    if other := {row["format"] for row in rows} - {str(FORMAT)}:
        raise FileError(f"{path} is in format {min(other)!r}, and this Tilecast reads {FORMAT}; upgrade, or {_RESTART}")
    return rows


class Table:
    """Rows stay in the grid's order, whatever the order in which points finish."""

    def __init__(self, path: Path, subject: Subject, points: Sequence[Point]) -> None:
        self._path = path
        self._subject = subject
        self._identities = {point: identity(subject, point) for point in points}
        self._identifying = list(self._identities[points[0]])
        self._columns = ["format", "version", "model", *self._identifying, "status", *subject.figures, "error"]
        self._rows: dict[Point, Row] = {}

    def resume(self) -> None:
        """Takes over the rows of an earlier run, all of which must lie on this grid, unless they hold only an error."""
        points = {tuple(cells.values()): point for point, cells in self._identities.items()}
        for number, row in enumerate(_read_rows(self._path), 1):
            point = points.get(tuple(row.get(column, "") for column in self._identifying))
            if point is None and row["status"] == "failed":
                continue
            if point is None or not row.keys() <= set(self._columns):
                raise FileError(f"row {number} of {self._path} is of another model or grid; {_RESTART}")
            self._rows[point] = row

    def rows(self) -> list[Row]:
        return [self._rows[point] for point in self._identities if point in self._rows]

    def unfinished(self) -> list[Point]:
        """Failed points too, since the cause may have passed."""
        return [point for point in self._identities if self._rows.get(point, {}).get("status") != "ok"]

    def record(self, point: Point, outcome: Outcome) -> None:
        values = {
            "format": FORMAT,
            "version": _core.version,
            "model": self._subject.name,
            "status": "failed" if outcome.error else "ok",
            **outcome.figures,
            "error": outcome.error,
        }
        self._rows[point] = self._identities[point] | {column: cell(value) for column, value in values.items()}
        self.save()

    def save(self) -> None:
        """Whole or not at all, so a kill at any moment leaves a file to resume from."""
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows())
        _core.write_file(self._path, text.getvalue().encode())
