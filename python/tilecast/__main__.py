"""The entry point of `tilecast` and `python -m tilecast`."""

import sys

from tilecast._cli.commands import app
from tilecast._errors import Error, InternalError
from tilecast._wording import printable


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "error: this machine ran out of memory; try a smaller model or shape"
    if isinstance(error, Error | OSError) and not isinstance(error, InternalError):
        return f"error: {error}"
    return f"internal error ({type(error).__name__}): {error}\nThis is a fault in Tilecast. Please report it."


def main() -> None:
    try:
        app(prog_name="tilecast")
    except Exception as error:
        sys.exit(printable(_message(error), keep="\n"))


if __name__ == "__main__":
    main()
