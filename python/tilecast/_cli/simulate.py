"""`tilecast simulate`. The function's docstring is the command's help."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast._cli.compile_flags import CompileFlags, with_compile_flags
from tilecast._cli.model_flags import (
    COMPILE_FLAGS,
    RoutingSkew,
    SizeFlags,
    Source,
    files_read,
    open_model,
    with_size_flags,
)
from tilecast._cli.options import Report, Trace
from tilecast._cli.paths import is_executable, refuse_overwriting
from tilecast._cli.terminal import print_line, print_table
from tilecast._cli.traffic_flags import TrafficFlags, with_traffic_flags
from tilecast._files import read_json
from tilecast._llm.model import DEFAULT_MAX_LEN
from tilecast._llm.pool import AUTO
from tilecast._llm.source import open_source
from tilecast._serving.request import Request
from tilecast._serving.verdict import figure_rows, latency_rows, notes, step_text, system_text
from tilecast._wording import Record, headline_rows

_USUAL_POSITIONS = 131072  # for a config that does not say
_LENGTH_STEP = 1024


@with_size_flags
@with_traffic_flags
@with_compile_flags(*COMPILE_FLAGS)
def simulate(
    model: Source,
    routing_skew: RoutingSkew = 0,
    step: Annotated[
        int | None, typer.Option(metavar="N", help="Show this step of the run, also in --json, --report and --trace.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    trace: Trace = None,
    report: Report = None,
    *,
    traffic: TrafficFlags,
    flags: CompileFlags,
    sizes: SizeFlags,
) -> None:
    """Play traffic through a language model's service: latencies, throughput, and what limits them."""
    refuse_overwriting([*files_read(model, flags, sizes), traffic.requests], trace, report)
    requests, arguments = traffic.read(), traffic.simulate_arguments()
    max_len = sizes.max_len or _max_len_for(model, requests)
    llm = open_model(model, flags, sizes, timing_only=not flags.calibration, max_len=max_len, cache_blocks=AUTO)
    run = llm.simulate(requests, routing_skew=routing_skew, **arguments)
    shown: tilecast.ServingRun | tilecast.Profile = run if step is None else run.profile_step(step)
    if trace is not None:
        shown.save_trace(trace)
    if report is not None:
        shown.save_report(report)
    summary = shown.summary() if step is None else shown.summary() | {"step": run.step(step)}
    if as_json:
        print(json.dumps(summary, indent=2))
    elif step is None:
        _print_run(summary)
    else:
        print_line(step_text(step, summary["step"]), "bold")
        print_table(("Figure", ">Value", ""), headline_rows(summary))


def _max_len_for(model: str, requests: Sequence[Request]) -> int:
    """Enough for every request that the model has positions for."""
    lengths = [length for each in requests if (length := each.prompt_tokens + each.new_tokens) > DEFAULT_MAX_LEN]
    if not lengths or is_executable(Path(model)):
        return DEFAULT_MAX_LEN
    settings = read_json(open_source(model).config)
    text = settings.get("text_config")
    positions = (text if isinstance(text, dict) else settings).get("max_position_embeddings")
    positions = positions if isinstance(positions, int) else _USUAL_POSITIONS
    longest = max((length for length in lengths if length <= positions), default=0)
    return max(min(-(-longest // _LENGTH_STEP) * _LENGTH_STEP, positions), DEFAULT_MAX_LEN)


def _print_run(summary: Record) -> None:
    print_line(system_text(summary), "bold")
    print_line()
    print_table(("Figure", ">Value", ""), figure_rows(summary))
    if summary["completed"]:
        print_line()
        print_table(("Latency (ms)", ">Mean", ">Median", ">p99"), latency_rows(summary))
    print_line()
    print_line(summary["verdict"], "bold red" if summary["overloaded"] or summary["failed"] else "")
    print_line()
    for note in notes(summary):
        print_line(note)
