"""The command that compares two profiles."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast._analysis import wording
from tilecast._analysis.saved import is_saved_profile
from tilecast._arguments import check_choice, checked_number
from tilecast._cli.compile_flags import CompileFlags, with_compile_flags
from tilecast._cli.options import Report
from tilecast._cli.paths import is_executable, model_path, refuse_overwriting
from tilecast._cli.profile import CallFlags, profile_of, with_call_flags
from tilecast._cli.terminal import print_line, print_table
from tilecast._wording import Record, shortened

_GATES = {"latency": "latency_us", "traffic": "dram_bytes", "energy": "energy_j"}
_FIGURES = {"time_us": "Time", "dram_bytes": "DRAM", "energy_j": "Energy"}
_MOST_ROWS = 8
_LEAST_MODULES = 6
_SIDE = "A model, an executable, or a profile from `profile --save`."


def _own_flags(option: str, text: str, shared: CallFlags) -> tuple[CompileFlags, CallFlags]:
    """Reads what --before or --after holds as a command line of its own."""
    found = []
    app = typer.Typer(add_completion=False)

    @app.command(add_help_option=False)
    @with_compile_flags()
    @with_call_flags
    def gather(*, flags: CompileFlags, call_flags: CallFlags) -> None:
        found.append((flags, call_flags))

    try:
        app(shlex.split(text), standalone_mode=False, default_map=shared.given())
    except Exception as error:  # shlex's, or one of the parser's own classes
        cause = error.format_message() if hasattr(error, "format_message") else error
        raise typer.BadParameter(f"{cause}. Give flags in quotes, like '--precision int8'", param_hint=option) from None
    return found[0]


def _merged(shared: CompileFlags, own: CompileFlags) -> CompileFlags:
    """A side's own flag wins. Of those that can be repeated, it replaces only the shared ones of its name."""
    given = {name: value for name, value in vars(own).items() if value is not None}
    for name in given.keys() & {"overrides", "shapes", "buckets", "bounds"}:
        keys = {text.partition("=")[0] for text in given[name]}
        given[name] = [text for text in getattr(shared, name) or () if text.partition("=")[0] not in keys] + given[name]
    return replace(shared, **given)


def _sides(
    paths: Sequence[Path], texts: Sequence[str], flags: CompileFlags, call_flags: CallFlags
) -> list[tuple[Path, CompileFlags, CallFlags]]:
    """Shared flags go to the sides that can take them. If neither can, both get them, and so refuse them."""
    is_saved = [is_saved_profile(path) for path in paths]
    for path, saved in zip(paths, is_saved, strict=True):
        if path.suffix.lower() == ".json" and not saved:
            raise tilecast.InputError(
                f"{path} is JSON, which holds no profile; write one with `profile MODEL --save FILE`, or for a "
                "language model with `estimate MODEL --save-profile FILE`"
            )
    is_compiled = [saved or is_executable(path) for path, saved in zip(paths, is_saved, strict=True)]
    sides = []
    for at, option in enumerate(("--before", "--after")):
        shared = CompileFlags() if is_compiled[at] and not all(is_compiled) else flags
        shared_calls = CallFlags() if is_saved[at] and not all(is_saved) else call_flags
        own, calls = _own_flags(option, texts[at], shared_calls)
        sides.append((paths[at], _merged(shared, own), calls))
    return sides


def _largest(records: Sequence[Record]) -> list[Record]:
    """Those whose time changed most, and with them the two that changed most in each other figure."""
    chosen: dict[int, Record] = {}
    for key, count in zip(_FIGURES, (_MOST_ROWS, 2, 2), strict=True):
        changed = sorted((each for each in records if each[key]["change"]), key=lambda each: -abs(each[key]["change"]))
        chosen |= {id(each): each for each in changed[:count]}
    return list(chosen.values())


def _top_modules(modules: Sequence[Record]) -> list[Record]:
    """Modules that do not overlap: those of the first level that has enough of them, and the leaves above it."""
    level: list[Record] = []
    for depth in range(max((module["depth"] for module in modules), default=-1) + 1):
        below = [*(module["depth"] for module in modules[1:]), 0]
        level = [
            module
            for module, next_depth in zip(modules, below, strict=True)
            if module["depth"] == depth or next_depth <= module["depth"] < depth
        ]
        if len(level) >= _LEAST_MODULES:
            break
    return level


def _place(record: Record) -> str:
    """An exporter's names for layers say little, so their module stands in."""
    name, module = record["name"], record.get("module", "")
    return str(name if module in name.replace("/", ".") else module)


def _print_changes(title: str, records: Sequence[Record], *, with_notes: bool = False) -> None:
    def cells(record: Record) -> list[str]:
        times = (wording.TEXTS["time_us"](record["time_us"][side]) for side in ("before", "after"))
        changes = [wording.change_text(record[key], wording.TEXTS[key]) for key in _FIGURES]
        changes[0] = f"~ {changes[0]}" if record.get("is_shared_out") else changes[0]
        return [shortened(_place(record)), *times, *changes, *([wording.layer_note(record)] if with_notes else [])]

    if rows := _largest(records):
        print_line()
        columns = [title, ">Before", ">After", *(f">{name}" for name in _FIGURES.values())]
        print_table(columns + ["Limited by"] * with_notes, map(cells, rows))
        if any(row.get("is_shared_out") for row in rows):
            print_line(wording.SHARED_OUT_NOTE)


def _print_comparison(comparison: Record) -> None:
    print_line(f"Before: {wording.side_text(comparison['before'])}")
    print_line(f"After:  {wording.side_text(comparison['after'])}")
    if differences := wording.difference_texts(comparison):
        print_line(f"What differs: {'; '.join(differences)}")
    print_line()
    print_line(wording.verdict(comparison), "bold")
    print_line()
    rows = list(wording.total_rows(comparison))
    rows[1:1] = [[f"  {title}", *cells] for title, *cells in wording.part_rows(comparison)]
    print_table(("Simulated, per call", ">Before", ">After", ">Change", ">"), rows)
    _print_changes("Modules that changed most", _top_modules(comparison["modules"]))
    _print_changes("Layers that changed most", comparison["layers"], with_notes=True)
    print_line()
    print_line(wording.matching_text(comparison))


def _breaches(comparison: Record, gates: Sequence[str], limit: float) -> list[str]:
    breaches = []
    for name in dict.fromkeys(gates):
        figure = comparison[_GATES[name]]
        if figure["change"] is None:
            raise tilecast.InputError(f"a side's target has no energy figures, so drop --fail-on {name}")
        if figure["percent"] is None or figure["percent"] > limit:
            growth = "from nothing" if figure["percent"] is None else f"by {figure['percent']:,.4g}%"
            breaches.append(f"{name} grew {growth}, which is above the limit of {limit:g}%")
    return breaches


@with_compile_flags()
@with_call_flags
def diff(
    first: Annotated[Path, typer.Argument(metavar="A", parser=model_path, help=_SIDE)],
    second: Annotated[
        Path | None, typer.Argument(metavar="[B]", parser=model_path, help="Likewise; by default A again.")
    ] = None,
    before: Annotated[str, typer.Option(metavar="FLAGS", help="Flags for A alone, like '--precision f32'.")] = "",
    after: Annotated[str, typer.Option(metavar="FLAGS", help="Flags for B alone.")] = "",
    report: Report = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
    fail_above: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="Exit with 1 if B is worse than A by more than this.")
    ] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="FIGURE", help=f"In what: {', '.join(_GATES)}; by default latency.")
    ] = None,
    *,
    call_flags: CallFlags,
    flags: CompileFlags,
) -> None:
    """Say what changed in time, traffic and energy from A to B, and in which layers."""
    if second is None and not before and not after:
        raise tilecast.InputError("there is nothing to compare with; give B, or flags like --after '--precision int8'")
    if fail_on and fail_above is None:
        raise tilecast.InputError("--fail-on needs a limit; add --fail-above PERCENT")
    limit = None if fail_above is None else checked_number("--fail-above", fail_above)
    for name in fail_on or ():
        check_choice("--fail-on", name, tuple(_GATES))
    sides = _sides((first, second or first), (before, after), flags, call_flags)
    refuse_overwriting([file for path, own, _ in sides for file in (path, *own.files())], report)
    result = tilecast.diff(*(profile_of(*side) for side in sides))
    comparison = result.summary()
    breaches = [] if limit is None else _breaches(comparison, fail_on or ["latency"], limit)
    if report is not None:
        result.save_report(report)
    if as_json:
        print(json.dumps(comparison, indent=2))
    else:
        _print_comparison(comparison)
    if breaches:
        raise SystemExit(f"failed: {'; '.join(breaches)}")
