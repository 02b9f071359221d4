"""The commands for language models. A function's docstring is the command's help."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast._cli.compile_flags import CompileFlags, with_compile_flags
from tilecast._cli.options import Report, Trace
from tilecast._cli.paths import already_compiled, is_executable, refuse_overwriting
from tilecast._cli.terminal import print_line, print_piece, print_table
from tilecast._llm.cache import KV_PRECISIONS
from tilecast._llm.model import DEFAULT_MAX_LEN
from tilecast._llm.wording import figure_rows, size_text, workload_text
from tilecast._wording import bytes_text, heading

Source = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A Hugging Face name, a checkpoint's folder, a config.json or a .tcast file."),
]
Batch = Annotated[int | None, typer.Option("--batch", metavar="N", help="How many sequences run at once.")]
MaxLen = Annotated[
    int | None,
    typer.Option(
        "--max-len",
        metavar="N",
        help=f"The most tokens in a sequence; by default {DEFAULT_MAX_LEN}, or what an estimate needs beyond that.",
    ),
]
Chunk = Annotated[
    int | None, typer.Option("--chunk", metavar="N", help="The tokens of a prefill call; by default chosen by chip.")
]
BlockSize = Annotated[int | None, typer.Option("--block-size", metavar="N", help="The tokens in a block of the cache.")]
DecodeBatches = Annotated[
    str | None, typer.Option("--decode-batches", metavar="1,2,4", help="Compile decode for these batches too.")
]
KvPrecision = Annotated[
    str | None, typer.Option("--kv-precision", metavar="P", help=f"Store the cache narrow: {', '.join(KV_PRECISIONS)}.")
]
StackName = Annotated[
    str | None,
    typer.Option("--stack", metavar="NAME", help="The serving software: vllm-rbln, optimum-rbln or a TOML file."),
]
_FLAGS = ("target", "overrides", "precision", "weights", "calibration", "devices", "parallel")


@with_compile_flags(*_FLAGS)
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
    batch: Batch = None,
    max_len: MaxLen = None,
    chunk: Chunk = None,
    block_size: BlockSize = None,
    decode_batches: DecodeBatches = None,
    kv_precision: KvPrecision = None,
    stack: StackName = None,
) -> None:
    """Continue a prompt with a language model on the simulated chip."""
    if prompt is not None and prompt_flag is not None:
        raise tilecast.InputError("the prompt is given twice; drop PROMPT or --prompt")
    text = prompt_flag if prompt is None else prompt
    if text is None and sys.stdin.isatty():
        raise tilecast.InputError(f'there is no prompt; write it like: tilecast generate {model} "Once upon a time"')
    refuse_overwriting([*_model_files(model), *flags.files(), stack], save)
    llm = _open(
        model,
        flags,
        batch=batch,
        max_len=max_len,
        chunk=chunk,
        block_size=block_size,
        decode_batches=_batches(decode_batches),
        kv_precision=kv_precision,
        stack=stack,
    )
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


@with_compile_flags(*_FLAGS)
def estimate(
    model: Source,
    prompt_tokens: Annotated[int, typer.Option(metavar="N", help="The length of each prompt.")] = 128,
    new_tokens: Annotated[int, typer.Option(metavar="N", help="How many tokens follow it.")] = 128,
    routing_skew: Annotated[
        float, typer.Option(metavar="S", help="How unevenly tokens choose experts; 0 is uniformly.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    trace: Trace = None,
    report: Report = None,
    *,
    flags: CompileFlags,
    batch: Batch = None,
    max_len: MaxLen = None,
    chunk: Chunk = None,
    block_size: BlockSize = None,
    decode_batches: DecodeBatches = None,
    kv_precision: KvPrecision = None,
    stack: StackName = None,
) -> None:
    """Size a language model's deployment from its config alone: memory, first token, tokens per second."""
    refuse_overwriting([*_model_files(model), *flags.files(), stack], trace, report)
    if max_len is None and prompt_tokens + new_tokens > DEFAULT_MAX_LEN and not is_executable(Path(model)):
        max_len = prompt_tokens + new_tokens
        warnings.filterwarnings("ignore", "max_len=")  # the sequence gets its own warning
    llm = _open(
        model,
        flags,
        timing_only=not flags.calibration,  # calibration decides which layers stay wide
        batch=batch,
        max_len=max_len,
        chunk=chunk,
        block_size=block_size,
        decode_batches=_batches(decode_batches),
        kv_precision=kv_precision,
        stack=stack,
    )
    figures = llm.estimate(prompt_tokens, new_tokens, routing_skew=routing_skew)
    if trace is not None:
        llm.profile(prompt_tokens, min(new_tokens, 2), routing_skew=routing_skew).save_trace(trace)
    if report is not None:
        llm.profile(prompt_tokens, new_tokens, routing_skew=routing_skew).save_report(report)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        _print_estimate(figures)


def _model_files(model: str) -> list[Path]:
    """An executable in a checkpoint's folder is no part of it, and neither is a trace."""
    path = Path(model)
    return [path, *(each for each in path.glob("*") if each.suffix in (".json", ".jinja", ".model", ".safetensors"))]


def _open(model: str, flags: CompileFlags, *, timing_only: bool = False, **sizes: Any) -> tilecast.LLM:
    given = {name: size for name, size in sizes.items() if size is not None}
    if not is_executable(Path(model)):
        if "max_len" not in given:  # then only a sequence that is really so long gets a warning
            warnings.filterwarnings("ignore", "max_len=")
        return tilecast.LLM(model, timing_only=timing_only, **flags.language_model_arguments(), **given)
    if given or flags != CompileFlags():
        raise already_compiled(model)
    return tilecast.LLM.load(model)


def _batches(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise tilecast.InputError(f"cannot read --decode-batches {text!r}; write it like 1,2,4") from None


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
    for assumption in figures["assumptions"]:
        print_line(f"Assumed: {assumption}")
