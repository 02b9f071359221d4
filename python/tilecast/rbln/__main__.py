"""`python -m tilecast.rbln script.py`."""

import contextlib
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast._cli.options import Report, Trace
from tilecast._cli.paths import refuse_overwriting
from tilecast._errors import Error, FileError, explained
from tilecast._wording import printable

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@contextlib.contextmanager
def _as_one_message() -> Iterator[None]:
    """For our own failures. The script's keep their tracebacks."""
    try:
        yield
    except Error as error:
        sys.exit(printable(explained(error), keep="\n"))


@contextlib.contextmanager
def _recorded(trace: Path | None, report: Path | None) -> Iterator[None]:
    # The script may change the working folder.
    trace, report = (path and path.absolute() for path in (trace, report))
    with tilecast.record() as timing:
        try:
            yield
        except SystemExit as ending:
            if ending.code:
                raise
    with _as_one_message():
        if trace is not None:
            timing.save_trace(trace)
        if report is not None:
            timing.save_report(report)


@app.command(context_settings={"allow_interspersed_args": False})
def prepare(
    context: typer.Context,
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A Python file that uses optimum-rbln or rebel.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGUMENTS]...", help="The script's own.")] = None,
    npu: Annotated[str | None, typer.Option(metavar="CARD", help="The card, where the script names none.")] = None,
    devices: Annotated[int | None, typer.Option(metavar="N", help="How many devices the machine has.")] = None,
    precision: Annotated[str | None, typer.Option(metavar="P", help="By default, the chip's 16-bit type.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Simulate even if the real SDK is installed.")] = False,
    trace: Trace = None,
    report: Report = None,
) -> None:
    """Run a script that was written for Rebellions' SDK on the simulated chip."""
    with _as_one_message():
        if not script.is_file():
            raise FileError(f"there is no script '{script}'; give the path of a Python file")
        refuse_overwriting([script], trace, report)
        tilecast.rbln.install(npu=npu, devices=devices, precision=precision, force=force)
    sys.argv = [str(script), *(arguments or [])]
    sys.path[0] = str(script.resolve().parent)
    context.obj.append((script, _recorded(trace, report) if trace or report else contextlib.nullcontext()))


def main() -> None:
    """The script runs after Typer has ended, which would hide some of its errors."""
    prepared: list[tuple[Path, contextlib.AbstractContextManager[None]]] = []
    try:
        app(prog_name="python -m tilecast.rbln", obj=prepared)
    except SystemExit:
        if not prepared:
            raise
    ((script, recorded),) = prepared
    with recorded:
        runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
