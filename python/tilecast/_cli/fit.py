"""The command that fits a target. The function's docstring is its help."""

from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast import _core
from tilecast._cli.model_flags import StackName
from tilecast._cli.options import DEFAULT_TARGET, Overrides, TargetName, chosen_target
from tilecast._cli.paths import refuse_overwriting
from tilecast._cli.terminal import print_line, print_table


def fit(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[MEASUREMENTS]", help="A JSON file; by default those published for the target."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="The target file.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare the target as it is, and fit nothing.")] = False,
    page: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the comparison as Markdown.")] = None,
    target: TargetName = None,
    overrides: Overrides = None,
    stack: StackName = None,
    stack_output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The fitted stack's file; by default beside the target's.")
    ] = None,
) -> None:
    """Fit the unpublished numbers of a target and a stack to measurements on a real card."""
    # These load onnx and SciPy, which other commands can do without.
    from tilecast._fit import files, measurements, search
    from tilecast._fit import page as pages

    if check == (output is not None) or (check and stack_output is not None):
        raise tilecast.InputError("give either -o FILE, for the fitted target, or --check")
    file = file or measurements.published_for(chosen_target(target or DEFAULT_TARGET, None).name)
    measured = measurements.read_measurements(file)
    measured = measured if stack is None else measured.under(stack)
    stack = search.stack_of(measured)
    if output is not None and stack is not None:
        stack_output = stack_output or output.parent / f"{output.stem}-stack.toml"
    refuse_overwriting([file], output, stack_output, page)
    # An output may replace its own kind of input: that fits it again.
    refuse_overwriting([target], stack_output, page)
    refuse_overwriting([stack], output, page)
    chip, found = chosen_target(target or measured.target, overrides), None
    if output is not None:
        found = search.fit(measured, chip, print_line)
        if not found.doubts:
            raise tilecast.InputError(f'no measurement depends on the keys to fit; name others under "fit" in {file}')
        print_table(*pages.fitted_values(found))
        _core.write_file(output, files.fitted_target(found).encode())
        print_line(f"Wrote {output}")
        if stack_output is not None and stack is not None and found.trial.of_stack:
            _core.write_file(stack_output, files.fitted_stack(found, stack).encode())
            print_line(f"Wrote {stack_output}")
    results = search.compare(measured, chip if found is None else found.trial)
    print_table(*pages.comparison(results, found))
    for sentence in pages.verdict(results, found):
        print_line(sentence)
    if page is not None:
        _core.write_file(page, pages.page(results, chip, found).encode())
