"""Lets several commands share a group of flags, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable

Command = Callable[..., None]


def with_flag_group(group: type, parameter: str, *names: str) -> Callable[[Command], Command]:
    """Shows Typer these fields, or else all, in place of a command's `parameter`, which gathers their values."""
    fields = inspect.signature(group).parameters
    chosen = [fields[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in names or fields]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**arguments: object) -> None:
            gathered = group(**{each.name: arguments.pop(each.name) for each in chosen})
            command(**{parameter: gathered}, **arguments)

        own = inspect.signature(command).parameters.values()
        parameters = [each for given in own for each in (chosen if given.name == parameter else [given])]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        return call

    return decorate
