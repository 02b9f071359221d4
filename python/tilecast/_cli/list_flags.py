"""The flags of commands that try many values, such as `--batch 1,4,8`."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer

import tilecast
from tilecast._arguments import check_choice, checked_integer
from tilecast._cli.options import target_value

_T = TypeVar("_T")
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Local processes; by default one per core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


def list_flag(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=f"{metavar},...", help=description)


def listed_values(flag: str, texts: list[str] | None, read: Callable[[str], _T], default: _T) -> list[_T]:
    parts = [part.strip() for text in texts or () for part in text.split(",")]
    if not all(parts):
        raise tilecast.InputError(f"{flag} has an empty value; separate values with single commas")
    return list(dict.fromkeys(map(read, parts))) or [default]


def listed_counts(flag: str, texts: list[str] | None, default: _T) -> list[int | _T]:
    return listed_values(flag, texts, lambda text: checked_integer(flag, target_value(text), 1), default)


def listed_choices(flag: str, texts: list[str] | None, choices: Sequence[str]) -> list[str | None]:
    def read(text: str) -> str | None:
        check_choice(flag, text, (*choices, "default"))
        return None if text == "default" else text

    return listed_values(flag, texts, read, None)
