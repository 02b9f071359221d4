"""Printing in which names from models and files stay plain text."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilecast._wording import printable

_PIPE_WIDTH = 160


def _console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _text(text: str, style: str = "") -> Text:
    return Text(_encodable(printable(text)), style)


def print_piece(text: str) -> None:
    """Part of a running text, shown at once."""
    print(_encodable(printable(text, keep="\n\t\N{NO-BREAK SPACE}\N{ZERO WIDTH JOINER}")), end="", flush=True)


def print_line(text: str = "", style: str = "") -> None:
    _console().print(_text(text, style), soft_wrap=True)


def print_listing(text: str) -> None:
    """For long text, which Rich would be slow to lay out."""
    for line in text.removesuffix("\n").split("\n"):
        print(line if line.isascii() and line.isprintable() else _text(line).plain)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, header: bool = True) -> None:
    """A column whose title starts with ">" holds figures, and is aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_header=header, show_edge=False, pad_edge=False)
    for title in columns:
        figures = title.startswith(">")
        table.add_column(
            title.removeprefix(">"), justify="right" if figures else "left", no_wrap=figures, overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_text, row))
    _console().print(table)
