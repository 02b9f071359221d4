"""The flags that say how a language model is compiled, and how a command opens one with them."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilecast
from tilecast._cli.compile_flags import CompileFlags
from tilecast._cli.flag_groups import with_flag_group
from tilecast._cli.paths import already_compiled, is_executable
from tilecast._llm.cache import KV_PRECISIONS
from tilecast._llm.model import DEFAULT_MAX_LEN

Source = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A Hugging Face name, a checkpoint's folder, a config.json or a .tcast file."),
]
KvPrecision = Annotated[
    str | None, typer.Option("--kv-precision", metavar="P", help=f"Store the cache narrow: {', '.join(KV_PRECISIONS)}.")
]
StackName = Annotated[
    str | None,
    typer.Option("--stack", metavar="NAME", help="The serving software: vllm-rbln, optimum-rbln or a TOML file."),
]
RoutingSkew = Annotated[float, typer.Option(metavar="S", help="How unevenly tokens choose experts; 0 is uniformly.")]
COMPILE_FLAGS = ("target", "overrides", "precision", "weights", "calibration", "devices", "parallel")


def _flag(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


@dataclass(frozen=True)
class SizeFlags:
    """None stands for a flag that was not given."""

    batch: Annotated[int | None, _flag("N", "How many sequences run at once.")] = None
    max_len: Annotated[
        int | None,
        _flag("N", f"The most tokens in a sequence; by default {DEFAULT_MAX_LEN}, or what the lengths given need."),
    ] = None
    chunk: Annotated[int | None, _flag("N", "The tokens of a prefill call; by default chosen by chip.")] = None
    block_size: Annotated[int | None, _flag("N", "The tokens in a block of the cache.")] = None
    cache_blocks: Annotated[str | None, _flag("N", "The blocks of the cache, or auto for no more than fit.")] = None
    decode_batches: Annotated[str | None, _flag("1,2,4", "Compile decode for these batches too.")] = None
    kv_precision: KvPrecision = None
    stack: StackName = None

    def arguments(self) -> dict[str, Any]:
        """Those that were given, as keywords of `LLM`."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.cache_blocks is not None and self.cache_blocks.isdecimal():
            given["cache_blocks"] = int(self.cache_blocks)
        if self.decode_batches is not None:
            try:
                given["decode_batches"] = [int(part) for part in self.decode_batches.split(",")]
            except ValueError:
                raise tilecast.InputError(
                    f"cannot read --decode-batches {self.decode_batches!r}; write it like 1,2,4"
                ) from None
        return given


with_size_flags = with_flag_group(SizeFlags, "sizes")


def files_read(model: str, flags: CompileFlags, sizes: SizeFlags) -> list[str | Path | None]:
    """An executable in a checkpoint's folder is no part of it, and neither is a trace."""
    parts = (each for each in Path(model).glob("*") if each.suffix in (".json", ".jinja", ".model", ".safetensors"))
    return [model, *parts, *flags.files(), sizes.stack]


def open_model(
    model: str, flags: CompileFlags, sizes: SizeFlags, *, timing_only: bool = False, **defaults: Any
) -> tilecast.LLM:
    """`defaults` are keywords of `LLM` that the flags override, and that a compiled model ignores."""
    if not is_executable(Path(model)):
        if sizes.max_len is None:  # then only a sequence that is really so long gets a warning
            warnings.filterwarnings("ignore", "max_len=")
        arguments = defaults | flags.language_model_arguments() | sizes.arguments()
        return tilecast.LLM(model, timing_only=timing_only, **arguments)
    if sizes != SizeFlags() or flags != CompileFlags():
        raise already_compiled(model)
    return tilecast.LLM.load(model)
