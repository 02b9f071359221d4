"""The commands for language models. A function's docstring is the command's help."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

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
from tilecast._cli.paths import refuse_overwriting
from tilecast._cli.profile import SavedProfile, save_views
from tilecast._cli.summary import print_trust
from tilecast._cli.terminal import print_line, print_piece, print_table
from tilecast._llm.model import DEFAULT_MAX_LEN
from tilecast._llm.wording import figure_rows, size_text, workload_text
from tilecast._wording import bytes_text, heading


@with_size_flags
@with_compile_flags(*COMPILE_FLAGS)
def generate(
    model: Source,
    prompt: Annotated[str | None, typer.Argument(metavar="[PROMPT]", help="By default, standard input.")] = None,
    prompt_flag: Annotated[str | None, typer.Option("--prompt", metavar="TEXT", help="The same as PROMPT.")] = None,
    max_new_tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens to add.")] = 64,
    chat: Annotated[bool, typer.Option("--chat", help="Put the prompt into the model's chat template.")] = False,
    temperature: Annotated[float | None, typer.Option(metavar="T", help="Sample; 0 is greedy.")] = None,
    top_k: Annotated[int | None, typer.Option(metavar="K", help="Sample among the K likeliest tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(metavar="P", help="Sample within this much probability.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Make sampling repeatable.")] = None,
    generation_config: Annotated[
        bool, typer.Option(help="Follow the checkpoint's repetition penalty, banned tokens and least length.")
    ] = True,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the compiled model.")] = None,
    *,
    flags: CompileFlags,
    sizes: SizeFlags,
) -> None:
    """Continue a prompt with a language model on the simulated chip."""
    if prompt is not None and prompt_flag is not None:
        raise tilecast.InputError("the prompt is given twice; drop PROMPT or --prompt")
    text = prompt_flag if prompt is None else prompt
    if text is None and sys.stdin.isatty():
        raise tilecast.InputError(f'there is no prompt; write it like: tilecast generate {model} "Once upon a time"')
    refuse_overwriting(files_read(model, flags, sizes), save)
    llm = open_model(model, flags, sizes)
    if save is not None:
        llm.save(save)
    llm.generate(
        sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape") if text is None else text,
        max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        chat=chat,
        use_generation_config=generation_config,
        stream=lambda _index, piece: print_piece(piece),
    )
    print()


@with_size_flags
@with_compile_flags(*COMPILE_FLAGS)
def estimate(
    model: Source,
    prompt_tokens: Annotated[int, typer.Option(metavar="N", help="The length of each prompt.")] = 128,
    new_tokens: Annotated[int, typer.Option(metavar="N", help="How many tokens follow it.")] = 128,
    routing_skew: RoutingSkew = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    trace: Trace = None,
    report: Report = None,
    saved: SavedProfile = None,
    *,
    flags: CompileFlags,
    sizes: SizeFlags,
) -> None:
    """Size a language model's deployment from its config alone: memory, first token, tokens per second."""
    refuse_overwriting(files_read(model, flags, sizes), trace, report, saved)
    max_len = max(prompt_tokens + new_tokens, DEFAULT_MAX_LEN)
    # Calibration decides which layers stay wide.
    llm = open_model(model, flags, sizes, timing_only=not flags.calibration, max_len=max_len)
    figures = llm.estimate(prompt_tokens, new_tokens, routing_skew=routing_skew)
    if trace is not None or saved is not None:
        save_views(llm.profile(prompt_tokens, min(new_tokens, 2), routing_skew=routing_skew), trace, None, saved)
    if report is not None:
        llm.profile(prompt_tokens, new_tokens, routing_skew=routing_skew).save_report(report)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        _print_estimate(figures)


def _print_estimate(figures: dict[str, Any]) -> None:
    print_line(heading(figures), "bold")
    print_line(size_text(figures))
    print_line(workload_text(figures))
    print_line()
    print_table(("Figure", ">Value", ""), figure_rows(figures))
    print_line()
    parts = ("weights", "cache", "other", "free")
    print_table(
        ("Device", *(f">{part.title()}" for part in parts)),
        (
            (str(number), *(bytes_text(device[f"{part}_bytes"]) for part in parts))
            for number, device in enumerate(figures["memory"])
        ),
    )
    print_trust(figures)
    for assumption in figures["assumptions"]:
        print_line(f"Assumed: {assumption}")
