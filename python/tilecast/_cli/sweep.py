"""`tilecast sweep`: from flags to a grid, and from its outcomes to a CSV file and a plot."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._cli.list_flags import Jobs, Scheduler, list_flag, listed_choices, listed_counts, listed_values
from tilecast._cli.options import (
    DEFAULT_TARGET,
    Bounds,
    Buckets,
    Shapes,
    assignments,
    read_bounds,
    read_buckets,
    read_shapes,
    target_value,
)
from tilecast._cli.paths import refuse_compiled, refuse_overwriting
from tilecast._cli.terminal import print_line
from tilecast._compile import IO_PLACES, PRECISIONS, WEIGHT_FORMATS
from tilecast._frontends.buckets import bucket_name, expand
from tilecast._frontends.entries import MAIN_ENTRY
from tilecast._llm.cache import KV_PRECISIONS
from tilecast._parallel import count_devices, parallel_text, read_parallel
from tilecast._sweep.points import CHOSEN, Bucket, Chip, Lengths, Outcome, Point, Software, measure
from tilecast._sweep.subject import Subject, open_subject
from tilecast._sweep.table import Table, cell
from tilecast._sweep.workers import check_workers, open_workers
from tilecast._target import TargetValue

_MAX_POINTS = 10_000
_DEFAULT_TOKENS = 128


def _override_axes(overrides: list[str] | None, chip: Chip) -> list[list[tuple[str, Any]]]:
    axes, target = [], chip.target()
    for key, text in assignments("--set", "dram.gb_per_s=128,256", overrides):
        if key not in target.settings:
            tilecast.target(target, {key: text})  # raises, with the nearest key
            raise tilecast.InputError(f"{key} cannot be swept; `tilecast targets` lists the keys that can")
        values: list[TargetValue] = listed_values(f"--set {key}", [text], target_value, "")
        axes.append([(key, value) for value in values])
    return axes


def _lengths(prompt_tokens: list[str] | None, new_tokens: list[str] | None, max_len: int | None) -> list[Lengths]:
    prompts = listed_counts("--prompt-tokens", prompt_tokens, _DEFAULT_TOKENS)
    replies = listed_counts("--new-tokens", new_tokens, _DEFAULT_TOKENS)
    room = None if max_len is None else checked_integer("--max-len", max_len, 2)
    return [Lengths(prompt, new, room or prompt + new) for prompt, new in itertools.product(prompts, replies)]


def _llm_options(
    chunks: list[str] | None, block_sizes: list[str] | None, kv_precisions: list[str] | None, stacks: list[str]
) -> list[tuple[tuple[str, Any], ...]]:
    """Each combination of the values that were given."""
    axes: dict[str, Sequence[object]] = {
        "chunk": listed_counts("--chunk", chunks, None),
        "block_size": listed_counts("--block-size", block_sizes, None),
        "kv_precision": listed_choices("--kv-precision", kv_precisions, KV_PRECISIONS),
        "stack": [None if name == "default" else Software.open(name) for name in stacks],
    }
    given = [[(name, value) for value in values] for name, values in axes.items() if values != [None]]
    return list(itertools.islice(itertools.product(*given), _MAX_POINTS + 1))


def _buckets(texts: list[str]) -> list[Bucket]:
    sizes = read_buckets(texts)
    among = tuple((name, tuple(choices)) for name, choices in sizes.items())
    return [Bucket(bucket_name(MAIN_ENTRY, bucket), among) for bucket in expand(sizes)]


def _layouts(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(text if text == CHOSEN else parallel_text(read_parallel(text)) for text in texts))


def _with_matching_devices(points: list[Point], *, has_devices: bool) -> list[Point]:
    """A layout goes with the number of devices that it takes, which must be among any that were given."""
    matched = []
    for point in points:
        layout = point.layout()
        count = point.devices if layout is None else count_devices(layout)
        if count == point.devices or not has_devices:
            matched.append(replace(point, devices=count))
    if unmatched := {point.parallel for point in points} - {point.parallel for point in matched}:
        layout_text = min(map(str, unmatched))
        raise tilecast.InputError(
            f"--parallel {layout_text} fits none of --devices; drop --devices, or add its product"
        )
    return matched


def _grid(chips: list[Chip], keys: list[list[tuple[str, Any]]], *others: Sequence[Any]) -> list[Point]:
    """`others` has the values of each further field of a point."""
    count = len(chips) * math.prod(map(len, keys)) * math.prod(map(len, others))
    if count > _MAX_POINTS:
        raise tilecast.InputError(f"the grid has {count:,} points, and the limit is {_MAX_POINTS:,}; split the sweep")
    return list(itertools.starmap(Point, itertools.product(chips, itertools.product(*keys), *others)))


def _swept_columns(points: list[Point]) -> list[str]:
    cells = [point.columns() for point in points]
    return [column for column in cells[0] if len({each[column] for each in cells}) > 1]


def _progress_text(point: Point, swept: list[str], outcome: Outcome) -> str:
    where = " ".join(f"{column}={cell(point.columns()[column]) or 'default'}" for column in swept or ["target"])
    figures = ", ".join(f"{name} {value:,.1f}" for name, value in list(outcome.figures.items())[:2])
    return f"{where}: failed: {outcome.error}" if outcome.error else f"{where}: {figures}"


def _finish(subject: Subject, table: Table, swept: list[str], output: Path, plot: Path) -> None:
    from tilecast._report.pareto import pareto_page  # loads Plotly

    rows = table.rows()
    timed = [row for row in rows if row["status"] == "ok"]
    if not timed:
        raise tilecast.Error(f"every point failed, and {output} has the reasons. The first: {rows[0]['error']}")
    _core.write_file(plot, pareto_page(subject.name, timed, swept, subject.figures).encode())
    print_line(f"Wrote {output} and {plot}: {len(timed)} points timed, {len(rows) - len(timed)} failed")


def sweep(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An .onnx or .pt2 file; or an LLM's config.json, folder or hub name.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The CSV file.")] = Path("sweep.csv"),
    targets: Annotated[list[str] | None, list_flag("--target", "NAME", "Chips, cards or TOML files.")] = None,
    overrides: Annotated[list[str] | None, list_flag("--set", "KEY=VALUE", "Values for a key of the target.")] = None,
    precisions: Annotated[list[str] | None, list_flag("--precision", "P", "Precisions, or `default`.")] = None,
    weights: Annotated[list[str] | None, list_flag("--weights", "W", "Formats of the weights, or `default`.")] = None,
    batches: Annotated[list[str] | None, list_flag("--batch", "N", "Sizes of the inputs' first axis.")] = None,
    devices: Annotated[list[str] | None, list_flag("--devices", "N", "Numbers of devices.")] = None,
    layouts: Annotated[
        list[str] | None,
        typer.Option("--parallel", metavar="LAYOUT", help="Like tensor=2,pipeline=2, or `default`; once for each."),
    ] = None,
    shapes: Shapes = None,
    buckets: Buckets = None,
    bounds: Bounds = None,
    io: Annotated[list[str] | None, list_flag("--io", "WHERE", "Inputs and outputs on the host or the device.")] = None,
    prompt_tokens: Annotated[list[str] | None, list_flag("--prompt-tokens", "N", "For an LLM; by default 128.")] = None,
    new_tokens: Annotated[list[str] | None, list_flag("--new-tokens", "N", "For an LLM; by default 128.")] = None,
    max_len: Annotated[int | None, typer.Option(metavar="N", help="For an LLM; by default their sum.")] = None,
    chunks: Annotated[list[str] | None, list_flag("--chunk", "N", "For an LLM: the tokens of a prefill call.")] = None,
    block_sizes: Annotated[
        list[str] | None, list_flag("--block-size", "N", "For an LLM: the tokens in a block of the cache.")
    ] = None,
    kv_precisions: Annotated[
        list[str] | None, list_flag("--kv-precision", "P", "For an LLM: formats of the cache, or `default`.")
    ] = None,
    stacks: Annotated[
        list[str] | None, list_flag("--stack", "NAME", "For an LLM: stacks or their files, or `default` for none.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="The plot; by default the output's .html.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    restart: Annotated[bool, typer.Option("--restart", help="Replace the output rather than resume it.")] = False,
) -> None:
    """Time a model over a grid of targets, precisions, batches and devices."""
    check_workers(jobs, scheduler)
    refuse_compiled(Path(model))
    subject = open_subject(model)
    of_models = {"--shape": shapes, "--buckets": buckets, "--bound": bounds, "--io": io}
    of_llms = {"--prompt-tokens": prompt_tokens, "--new-tokens": new_tokens, "--max-len": max_len is not None}
    of_llms |= {"--chunk": chunks, "--block-size": block_sizes, "--kv-precision": kv_precisions, "--stack": stacks}
    stack_names = listed_values("--stack", stacks, str, "default")
    if flags := " and ".join(flag for flag, given in (of_models if subject.is_llm else of_llms).items() if given):
        raise tilecast.InputError(f"{model} is {'' if subject.is_llm else 'not '}an LLM's config; drop {flags}")
    plot = plot or output.parent / f"{output.stem}.html"
    names = listed_values("--target", targets, str, DEFAULT_TARGET)
    refuse_overwriting([*(subject.folder / file for file in subject.files), *names, *stack_names], output, plot)
    chips = list(dict.fromkeys(map(Chip.open, names)))
    points = _grid(
        chips,
        _override_axes(overrides, chips[0]),
        listed_choices("--precision", precisions, PRECISIONS),
        listed_choices("--weights", weights, WEIGHT_FORMATS),
        listed_counts("--batch", batches, None),
        listed_counts("--devices", devices, 1),
        [tuple(read_shapes(shapes).items())],
        _lengths(prompt_tokens, new_tokens, max_len) if subject.is_llm else [None],
        [place or "host" for place in listed_choices("--io", io, tuple(IO_PLACES))] if io else [None],
        _buckets(buckets) if buckets else [None],
        _llm_options(chunks, block_sizes, kv_precisions, stack_names),
        _layouts(layouts) if layouts else [None],
        [tuple(read_bounds(bounds).items())],
    )
    points = _with_matching_devices(points, has_devices=bool(devices))
    table, swept = Table(output, subject, points), _swept_columns(points)
    if not restart:
        table.resume()
    table.save()
    waiting = table.unfinished()
    done = len(points) - len(waiting)
    if done:
        print_line(f"Resuming: {done} of {len(points)} points are already in {output}")
    with open_workers(subject, measure, jobs, scheduler, print_line) as run:
        for number, (point, outcome) in enumerate(run(waiting), done + 1):
            table.record(point, outcome)
            print_line(f"[{number}/{len(points)}] {_progress_text(point, swept, outcome)}")
    _finish(subject, table, swept, output, plot)
