"""The entry point of `tilecast` and `python -m tilecast`."""

import sys

from tilecast._cli.commands import app
from tilecast._errors import explained
from tilecast._wording import printable


def main() -> None:
    try:
        app(prog_name="tilecast")
    except Exception as error:
        sys.exit(printable(explained(error), keep="\n"))


if __name__ == "__main__":
    main()
