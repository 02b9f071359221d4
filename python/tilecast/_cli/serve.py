"""`tilecast serve`: from flags to a running endpoint."""

import ipaddress
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import tilecast
from tilecast._arguments import checked_integer, checked_path
from tilecast._cli.compile_flags import CompileFlags, with_compile_flags
from tilecast._cli.model_flags import COMPILE_FLAGS, SizeFlags, Source, open_model, with_size_flags
from tilecast._cli.paths import is_executable
from tilecast._cli.terminal import print_line
from tilecast._extras import needs_extra
from tilecast._llm.source import open_source
from tilecast._llm.text import Tokenizer
from tilecast._wording import printable

_MOST_PORT = 65535


@with_size_flags
@with_compile_flags(*COMPILE_FLAGS)
def serve(
    model: Source,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free one.")] = 8000,
    timing_only: Annotated[
        bool, typer.Option("--timing-only", help="Send filler tokens at the simulated pace. Needs no weights.")
    ] = False,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="TILECAST_API_KEY", help="Refuse clients without this key.")
    ] = None,
    served_model_name: Annotated[str | None, typer.Option(metavar="NAME", help="By default MODEL.")] = None,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="With --timing-only, count tokens as this checkpoint does.")
    ] = None,
    prefix_cache: Annotated[bool, typer.Option("--prefix-cache", help="Reuse the cache of shared prefixes.")] = False,
    max_queue: Annotated[int, typer.Option(metavar="N", help="The most requests that wait beyond the batch.")] = 256,
    max_body_bytes: Annotated[int, typer.Option(metavar="N", help="The largest request.")] = 4 << 20,
    *,
    flags: CompileFlags,
    sizes: SizeFlags,
) -> None:
    """Serve a language model on the simulated chip, through an OpenAI-compatible endpoint."""
    with needs_extra("serve", "tilecast serve"):
        from tilecast._serving.endpoint import server
    if api_key is not None and not (api_key and api_key.isascii() and api_key.isprintable() and " " not in api_key):
        raise tilecast.InputError("--api-key must be one or more visible ASCII characters; choose another, or drop it")
    if tokenizer is not None and not timing_only:
        raise tilecast.InputError("a model with weights has its own tokenizer; drop --tokenizer, or add --timing-only")
    settings = server.Settings(
        printable(served_model_name or model),
        timing_only,
        prefix_cache,
        api_key,
        checked_integer("--max-queue", max_queue, 0),
        checked_integer("--max-body-bytes", max_body_bytes, 1),
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # while it compiles
    with server.bound_socket(host, checked_integer("--port", port, 0, _MOST_PORT)) as listener:
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            warnings.warn(f"anyone who reaches {address} can use this endpoint; add --api-key", stacklevel=1)
        llm = open_model(model, flags, sizes, timing_only=timing_only and not flags.calibration, cache_blocks="auto")
        if not timing_only and llm.executable._core.timing_only:
            raise tilecast.InputError(
                f"{model} has no weights, or no calibration for its precision, so it cannot compute tokens. "
                "Add --timing-only for filler tokens at the simulated pace, or give a checkpoint"
            )
        codec = _tokenizer(llm, model, tokenizer)
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        server.serve(llm, codec, settings, listener, lambda: _announce(llm, codec, settings.name, url, timing_only))


def _tokenizer(llm: tilecast.LLM, model: str, named: str | None) -> Tokenizer:
    if named is None and (llm._tokenizer.has_vocabulary or is_executable(Path(model))):
        return llm._tokenizer
    tokenizer = Tokenizer.read(open_source(checked_path("--tokenizer", named or model)))
    if named is not None and not tokenizer.has_vocabulary:
        raise tilecast.InputError(f"{named} has no tokenizer.json or other vocabulary; give a checkpoint that has")
    return tokenizer


def _announce(llm: tilecast.LLM, tokenizer: Tokenizer, name: str, url: str, is_filler: bool) -> None:
    executable = llm.executable
    if is_filler:
        print_line("Replies are filler tokens, at the simulated pace.")
    else:
        print_line("Tokens come as fast as this machine computes them. Each response has its simulated times.")
    if not tokenizer.has_vocabulary:
        counted = "each word or mark counts as one token; --tokenizer names one"
        print_line(f"There is no tokenizer, so {counted if is_filler else 'prompts and replies are token ids'}.")
    print_line(f"Serving {name} on {executable.devices} x {executable.target.name} (simulated) at {url}/v1", "bold")
    sys.stdout.flush()
