"""From a language model's files to an executable that carries all that generation needs."""

import json
import math
import reprlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tilecast import _core, _target
from tilecast._arguments import PathLike, check_choice, checked_integer, checked_path
from tilecast._calibration import StandIn
from tilecast._compile import compile_graph
from tilecast._errors import InputError, UnsupportedError
from tilecast._executable import Executable
from tilecast._files import read_json
from tilecast._llm.cache import KV_PRECISIONS
from tilecast._llm.calibration import read_texts, stand_in_for
from tilecast._llm.checkpoint import read_weights
from tilecast._llm.decoder import build_decoder
from tilecast._llm.families import describe
from tilecast._llm.generation_config import TokenRules, read_generation_settings, token_list
from tilecast._llm.layout import count_layers, default_layouts, first_that_fits
from tilecast._llm.pool import AUTO, compile_to_fit, with_cache_blocks
from tilecast._llm.progress import progress_bar
from tilecast._llm.quantised.schemes import read_quantisation
from tilecast._llm.sizes import Sizes, ring_rows
from tilecast._llm.source import open_source
from tilecast._llm.text import Tokenizer
from tilecast._llm.through_torch import describe_through_torch
from tilecast._parallel import Parallel, checked_mesh

_MAX_BATCH = 1024
_MAX_LEN = 1 << 24
_MAX_CHUNK = 4096
_DEFAULT_BLOCK_SIZE = 128
_DEFAULT_CHUNKS = 128, 1024  # a shorter prompt pays for a whole one
_LEAST_TOKENS_PER_ENGINE = 8
# The values' projection and the routers are small, and rounding hurts them most.
_INT4 = _core.Int4Recipe(group=32, is_fitted=True, spared=["v_proj", ".gate", ".router", ".router.proj"])


def build(
    source: PathLike,
    target: PathLike | _target.Target,
    *,
    devices: int,
    parallel: Parallel | None,
    batch: int,
    max_len: int,
    precision: str | None,
    weights: str | None,
    chunk: int | None,
    block_size: int | None,
    cache_blocks: int | str | None,
    decode_batches: Sequence[int] | None,
    kv_precision: str | None,
    stack: PathLike | _core.Stack | None,
    calibration: Iterable[Any] | None,
    timing_only: bool,
) -> Executable:
    """The arguments are those of `LLM`."""
    chip = _target.target(target)
    devices, mesh = checked_integer("devices", devices, 1), checked_mesh(parallel)
    batch = checked_integer("batch", batch, 1, _MAX_BATCH * (1 if mesh is None else mesh.data))
    max_len = checked_integer("max_len", max_len, 2, _MAX_LEN)
    software = None if stack is None else open_stack(stack, chip)
    if software is not None:
        software.check_runs(mesh or _core.Mesh(1, 1, 1, False))
        chunk = software.chunk if chunk is None else chunk
        block_size = software.block_size(max_len) if block_size is None else block_size
        decode_batches = decode_batches or software.decode_batches(batch if mesh is None else -(-batch // mesh.data))
    chunk = default_chunk(chip) if chunk is None else checked_integer("chunk", chunk, 1, _MAX_CHUNK)
    block_size = min(_DEFAULT_BLOCK_SIZE, max_len) if block_size is None else block_size
    block_size = checked_integer("block_size", block_size, 1, _MAX_LEN)
    smaller_batches = tuple(
        sorted(set(checked_integers("decode_batches", decode_batches or [batch], 1, batch)) - {batch})
    )
    _check_kv_precision(kv_precision, chip)
    files = open_source(checked_path("source", source))
    settings = read_json(files.config)
    description = describe(settings) or describe_through_torch(settings, files, max_len, timing_only=timing_only)
    quantisation = read_quantisation(settings, description.own_name)
    if quantisation is not None and kv_precision is None:
        description = replace(description, notes=description.notes + quantisation.notes)
    if description.longest is not None and max_len > description.longest:
        warnings.warn(
            f"max_len={max_len} is cut to the {description.longest} positions that the model has", stacklevel=3
        )
        max_len = description.longest
    ring = ring_rows(description.window, max_len)
    long_after = description.long_after if description.long_after < max_len else 0
    sizes = Sizes(
        batch, max_len, min(chunk, max_len), ring, description.vocabulary, block_size, smaller_batches, long_after
    )
    sizes = with_cache_blocks(sizes, cache_blocks).under(software)
    tensors = None if timing_only else read_weights(files, settings.get("transformers_weights"))
    generation = read_generation_settings(files, settings) if tensors else {}
    tokenizer = Tokenizer.read(files) if tensors else None
    metadata = {
        "name": files.model_name,
        "ports": sizes.VERSION,
        "batch": batch,
        "tokenizer": asdict(tokenizer) if tokenizer else {},
        "end_tokens": token_list(generation, "eos_token_id"),
        "token_rules": asdict(TokenRules.read(generation)),
        "positions": description.positions,
        "longest": description.longest,
        "notes": description.notes,
        "stack": None if software is None else software.to_toml(),
    }
    warn_past_positions(f"max_len={max_len}", max_len, description.positions)
    for note in description.notes:
        warnings.warn(note, stacklevel=3)

    @lru_cache(maxsize=1)
    def module_for(own: Sizes) -> _core.Module:
        module, metadata["parameters"] = build_decoder(description, own, tensors, kv_precision, quantisation)
        return module

    def prefill_of(window: int) -> _core.Graph:
        one = replace(sizes, batch=1, chunk=window, smaller_batches=(), cache_blocks=None, shares_chunks=False)
        module, _ = build_decoder(description, one, tensors, None, quantisation, keeps_all_tokens=True)
        return module.graph([name for name, _, _ in one.entries].index("prefill"))

    stand_in = _stand_in(calibration, tokenizer, description.vocabulary, max_len, prefill_of)
    workload = _core.Workload(batch, max_len, count_layers(settings))

    def compile_for(layout: _core.Mesh, own: Sizes) -> Executable:
        executable = compile_graph(
            lambda: module_for(own),
            chip,
            precision=precision,
            weights=weights,
            devices=devices,
            parallel=layout,
            workload=workload,
            stand_in=stand_in,
            int4=_INT4,
        )
        executable._core.metadata = json.dumps({"llm": metadata | {"sizes": asdict(own)}})
        executable._core.model_name = files.model_name
        return executable

    def compile_on(layout: _core.Mesh) -> Executable:
        fits_pool = cache_blocks == AUTO or (cache_blocks is None and software is not None)
        for_sizes, own = partial(compile_for, layout), sizes.on(layout)
        return compile_to_fit(for_sizes, own, software) if fits_pool else for_sizes(own)

    with progress_bar("Compiling"):
        for_whole_batch = partial(module_for, replace(sizes, cache_blocks=None))
        layouts = (
            [mesh] if mesh else default_layouts(for_whole_batch, chip, devices, workload, precision, weights, software)
        )
        executable = first_that_fits(compile_on, layouts)
    if software is not None:
        software.charge_worker(executable._core)
    return executable


def open_stack(stack: PathLike | _core.Stack, chip: _target.Target) -> _core.Stack:
    return stack if isinstance(stack, _core.Stack) else _core.load_stack(checked_path("stack", stack), chip._core)


def _stand_in(
    calibration: Iterable[Any] | None,
    tokenizer: Tokenizer | None,
    vocabulary: int,
    max_len: int,
    prefill_of: Callable[[int], _core.Graph],
) -> StandIn | None:
    if calibration is None:
        return None
    if tokenizer is None:
        raise InputError("calibration runs the model, so it needs weights. Leave it out to time a config alone")
    return stand_in_for(read_texts("calibration", calibration, tokenizer, vocabulary), max_len, prefill_of)


def default_chunk(chip: _target.Target) -> int:
    """A power of two: enough tokens that computing hides the fetch of 16-bit weights, and that no engine is starved."""

    def product(*keys: str) -> float:
        return math.prod(float(chip.settings[key].value) for key in keys)

    engines = product("clusters", "engines_per_cluster")
    macs_per_ns = engines * product("engine.mac_depth", "engine.mac_columns", "engine.mac_sustained", "clock_ghz")
    weights_per_ns = product("dram.gb_per_s", "dram.sustained") / 2
    tokens = max(macs_per_ns / weights_per_ns, _LEAST_TOKENS_PER_ENGINE * engines * product("chiplets"))
    return min(max(1 << math.ceil(math.log2(tokens)), _DEFAULT_CHUNKS[0]), _DEFAULT_CHUNKS[1])


def warn_past_positions(what: str, length: int, positions: int | None) -> None:
    if positions is not None and length > positions:
        warnings.warn(
            f"{what} exceeds the {positions} positions that the model was made for (max_position_embeddings). "
            "Beyond them its text is likely to be poor",
            stacklevel=4,
        )


def checked_integers(name: str, given: Any, lowest: int, highest: int) -> list[int]:
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str) or len(given) == 0:
        raise InputError(f"{name} must be a list of one or more whole numbers, not {reprlib.repr(given)}")
    return [checked_integer(f"each of {name}", each, lowest, highest) for each in given]


def _check_kv_precision(precision: str | None, chip: _target.Target) -> None:
    check_choice("kv_precision", precision, KV_PRECISIONS)
    if precision is not None and not chip.settings[f"engine.{precision}_rate"].value:
        raise UnsupportedError(
            f"kv_precision is {precision}, but {chip.name} has no {precision} (engine.{precision}_rate is 0). "
            "Choose another format or target"
        )
