"""The entry point of `tilecast` and `python -m tilecast`."""

import logging
import sys
import warnings
from contextlib import redirect_stdout

from tilecast._cli.commands import app
from tilecast._cli.terminal import print_line
from tilecast._errors import explained
from tilecast._wording import printable


class _Notes(logging.Handler):
    """Prints what the library says of its choices, but keeps it out of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        with redirect_stdout(sys.stderr if "--json" in sys.argv else sys.stdout):
            print_line(record.getMessage())


def main() -> None:
    notes = logging.getLogger("tilecast")
    notes.setLevel(logging.INFO)
    notes.addHandler(_Notes())
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        app(prog_name="tilecast")
    except Exception as error:
        sys.exit(printable(explained(error), keep="\n"))


if __name__ == "__main__":
    main()
