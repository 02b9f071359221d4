"""A sweep's CSV file, which is also its record of what is done. docs/sweeps.md defines the format."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from tilecast import _core
from tilecast._errors import FileError
from tilecast._sweep.points import OPTIONAL_COLUMNS, Outcome, Point
from tilecast._sweep.sheet import RESTART, Sheet, column_name, meaning, number_in, read_sheet
from tilecast._sweep.subject import Subject
from tilecast._wording import printable

Row = dict[str, str]
FORMAT = 1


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


class Table:
    """Rows stay in the grid's order, whatever the order in which points finish."""

    def __init__(self, path: Path, subject: Subject, points: Sequence[Point]) -> None:
        self._path = path
        self._subject = subject
        self._identities = {point: identity(subject, point) for point in points}
        self._identifying = list(self._identities[points[0]])
        self._columns = ["format", "version", "model", *self._identifying, "status", *subject.figures, "error"]
        self._rows: dict[Point, Row] = {}
        # What the user has added: rows above the header, columns, and rows that are no point's.
        self._titles: list[list[str]] = []
        self._own_header: list[str] = []
        self._own_cells: dict[Point, list[str]] = {}
        self._notes: list[tuple[Row, list[str]]] = []
        self._axes = {*OPTIONAL_COLUMNS, *points[0].chip.target().settings} - {
            "name"
        }  # a likely name for a user's column

    def resume(self) -> None:
        """Takes over the rows of an earlier run, all of which must lie on this grid, unless they hold only an error."""
        sheet = read_sheet(self._path)
        places, own = self._split_columns(sheet)
        self._titles, self._own_header = sheet.titles, [sheet.header[at] for at in own]
        points = {self._key(cells): point for point, cells in self._identities.items()}
        dropped = [name for name in places if name not in self._columns]
        for line, cells in sheet.rows.items():
            row, own_cells = {name: cells[at] for name, at in places.items()}, [cells[at] for at in own]
            status = column_name(row["status"])
            if not status and not row["digest"].strip():
                self._notes.append((row, own_cells))
                continue
            self._check_format(line, row)
            # A comma inside a number without quotes pushes the later cells to the right.
            is_pushed = status not in ("ok", "failed") and "ok" in cells[places["status"] :]
            if is_pushed or (status == "ok" and number_in(row.get("error", "")) is not None):
                raise FileError(
                    f"the cells of line {line} of {self._path} are out of step with the header; take the thousands "
                    "commas or decimal commas out of its numbers"
                )
            point = None if any(row[name].strip() for name in dropped) else points.get(self._key(row))
            if point is None and status != "failed":
                raise self._off_grid(line, row, dropped)
            if point is not None and point not in self._rows:
                figures = self._figures(line, row) if status == "ok" else {}
                status = "" if status == "ok" and set(self._subject.needed_figures) - set(figures) else status
                self._rows[point] = row | self._identities[point] | figures | {"format": str(FORMAT), "status": status}
                self._rows[point] |= {name: cell(row.get(name)) for name in ("model", "error")}
                self._own_cells[point] = own_cells
            elif point is not None or any(own_cells):
                self._notes.append((row, own_cells))

    def _split_columns(self, sheet: Sheet) -> tuple[dict[str, int], list[int]]:
        """The positions of a sweep's columns, by name, and of the user's."""
        places: dict[str, int] = {}
        own = []
        for at, name in enumerate(map(column_name, sheet.header)):
            if name in places:
                raise FileError(f"{self._path} has two columns named {name!r}; rename the one that you added")
            if name in self._columns or name in self._axes:
                places[name] = at
            elif name or any(cells[at].strip() for cells in sheet.rows.values()):
                own.append(at)
        return places, own

    def _key(self, row: Row) -> tuple[str | float, ...]:
        return tuple(meaning(row.get(column, "")) for column in self._identifying)

    def _check_format(self, line: int, row: Row) -> None:
        found = number_in(row["format"])
        if found is not None and found > FORMAT:
            raise FileError(
                f"{self._path} is in format {row['format']!r}, and this Tilecast reads {FORMAT}; upgrade, or {RESTART}"
            )
        if found != FORMAT:
            raise self._bad_number(line, "format", row)

    def _figures(self, line: int, row: Row) -> Row:
        figures = {}
        for name in self._subject.figures:
            if (number := number_in(row.get(name, ""))) is not None:
                figures[name] = cell(int(number) if number.is_integer() else number)
            elif row.get(name, "").strip():
                raise self._bad_number(line, name, row)
        return figures

    def _bad_number(self, line: int, column: str, row: Row) -> FileError:
        return FileError(
            f"line {line} of {self._path} has {row[column]!r} for {column}; save the file with plain numbers, "
            "without thousands commas, decimal commas or units"
        )

    def _off_grid(self, line: int, row: Row, dropped: Sequence[str]) -> FileError:
        cause = ""
        for name in [*self._identifying, *dropped]:
            wanted = {meaning(cells.get(name, "")) for cells in self._identities.values()}
            text = row.get(name, "")
            if meaning(text) in wanted:
                continue
            if number_in(text) is None and number_in(re.sub(r"[,'%\s]", "", text)) is not None:
                return self._bad_number(line, name, row)
            cause = cause or (f", since its {name} is {text!r}" if name in row else f", since it has no {name}")
        return FileError(f"line {line} of {self._path} is of another model or grid{cause}; {RESTART}")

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
        blank = [""] * len(self._own_header)
        rows = [(self._rows[each], self._own_cells.get(each, blank)) for each in self._identities if each in self._rows]
        rows += self._notes
        costs = set(self._subject.figures) - set(self._subject.needed_figures)
        columns = [name for name in self._columns if name not in costs or any(row.get(name) for row, _ in rows)]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([*self._titles, [*columns, *self._own_header]])
        writer.writerows([*(row.get(name, "") for name in columns), *own] for row, own in rows)
        _core.write_file(self._path, text.getvalue().encode())
