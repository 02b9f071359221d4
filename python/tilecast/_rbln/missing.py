"""Errors for the parts of the SDK that the stand-in lacks."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from tilecast._errors import UnsupportedError


class MissingNameError(UnsupportedError, AttributeError):
    """It is an AttributeError, so that `hasattr` answers."""


def refuse_name(owner: str, name: str, offered: Iterable[str]) -> NoReturn:
    public = ", ".join(sorted(each for each in offered if not each.startswith("_")))
    raise MissingNameError(f"Tilecast's stand-in has no {owner}.{name}. {owner} offers: {public}")


def refuse_arguments(function: str, others: Mapping[str, Any]) -> None:
    if others:
        raise UnsupportedError(
            f"Tilecast's stand-in for rebel.{function} has no argument {', '.join(map(repr, others))}; leave it out"
        )


class NamesWhatItLacks:
    def __getattr__(self, name: str) -> Any:
        refuse_name(f"rebel.{type(self).__name__}", name, dir(self))
