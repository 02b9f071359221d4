"""The command that fits a target. The function's docstring is its help."""

from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast import _core
from tilecast._cli.options import Overrides, TargetName, chosen_target
from tilecast._cli.paths import refuse_overwriting
from tilecast._cli.terminal import print_line, print_table


def fit(
    file: Annotated[
        Path | None, typer.Argument(metavar="[MEASUREMENTS]", help="A JSON file; by default those published for ATOM.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="The target file.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare the target as it is, and fit nothing.")] = False,
    page: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the comparison as Markdown.")] = None,
    target: TargetName = None,
    overrides: Overrides = None,
) -> None:
    """Fit a target's unpublished numbers to measurements on a real card."""
    # These load onnx, which other commands can do without.
    from tilecast._fit import measurements, search
    from tilecast._fit import page as pages

    if check == (output is not None):
        raise tilecast.InputError("give either -o FILE, for the fitted target, or --check")
    file = file or measurements.PUBLISHED
    refuse_overwriting([file], output, page)
    refuse_overwriting([target], page)  # the output may replace it: that fits a target again
    measured = measurements.read_measurements(file)
    chip = chosen_target(target or measured.target, overrides)
    if output is not None:
        values = search.fit(measured, chip, print_line)
        if not values:
            raise tilecast.InputError(f'no measurement depends on the keys to fit; name others under "fit" in {file}')
        _core.write_file(output, search.fitted_toml(chip, values).encode())
        print_line(f"Wrote {output}, with {', '.join(f'{key} = {value:g}' for key, value in values.items())}")
        chip = tilecast.target(output.resolve())
    results = search.compare(measured, chip)
    print_table(pages.COLUMNS, map(pages.row_of, results))
    print_line(pages.verdict(results))
    if page is not None:
        _core.write_file(page, pages.page(results, chip).encode())
