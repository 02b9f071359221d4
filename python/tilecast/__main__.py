"""The entry point of `tilecast` and `python -m tilecast`."""

import sys
import warnings

from tilecast._cli.commands import app
from tilecast._errors import explained
from tilecast._wording import printable


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        app(prog_name="tilecast")
    except Exception as error:
        sys.exit(printable(explained(error), keep="\n"))


if __name__ == "__main__":
    main()
