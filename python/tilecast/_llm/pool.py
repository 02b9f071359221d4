"""Sizes the pool of the cache's blocks to the memory that a model leaves."""

import reprlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._errors import CapacityError, InputError
from tilecast._executable import Executable
from tilecast._llm.sizes import Sizes
from tilecast._wording import Record

AUTO = "auto"
_MAX_ROWS = 2**31 - 2
_SPARE = 0.002  # of the room, since a pool's size moves what lies behind it to other alignments


def with_cache_blocks(sizes: Sizes, given: int | str | None) -> Sizes:
    if given is None or given == AUTO:
        return sizes
    if isinstance(given, str):
        raise InputError(f"cache_blocks must be a whole number or {AUTO!r}, not {reprlib.repr(given)}")
    blocks = checked_integer("cache_blocks", given, 1, _MAX_ROWS // sizes.block_size)
    if blocks < sizes.table_blocks:
        raise InputError(
            f"cache_blocks={blocks} cannot hold one sequence of max_len={sizes.max_len}, which takes "
            f"{sizes.table_blocks} blocks of {sizes.block_size} tokens. Raise cache_blocks, or lower max_len"
        )
    return replace(sizes, cache_blocks=blocks)


def compile_to_fit(compile_for: Callable[[Sizes], Executable], sizes: Sizes, stack: _core.Stack | None) -> Executable:
    """With blocks for a full batch of the longest sequences, or else as many as fit, but enough for one."""
    dram_fraction = 1 if stack is None else stack.dram_fraction
    with suppress(CapacityError):
        whole = compile_for(sizes)
        if sizes.batch == 1 or min(_free_bytes(whole._core, dram_fraction)) >= 0:
            return whole
    least = sizes.table_blocks
    probe = compile_for(replace(sizes, cache_blocks=least))
    if any(port.name == "places" for port in probe.inputs):  # then some of the state is outside the pool
        try:
            larger = compile_for(replace(sizes, cache_blocks=least + 1))
        except CapacityError:
            return probe
        block_bytes = [
            more - less for more, less in zip(_state_bytes(larger._core), _state_bytes(probe._core), strict=True)
        ]
    else:
        block_bytes = [each / least for each in _state_bytes(probe._core)]
    more = _blocks_in_room(probe._core, block_bytes, dram_fraction)
    return probe if more == 0 else compile_for(replace(sizes, cache_blocks=min(least + more, sizes.batch * least)))


def spare_blocks(executable: _core.Executable, metadata: Record) -> int:
    """How many more a stack's cache has than a full batch can use, for a model whose state is all in its pool."""
    sizes = metadata["sizes"]
    if not metadata.get("stack") or sizes.get("cache_blocks"):
        return 0
    blocks = sizes["batch"] * -(-sizes["max_len"] // sizes["block_size"])
    block_bytes = [each / blocks for each in _state_bytes(executable)]
    return _blocks_in_room(executable, block_bytes, _core.parse_stack(metadata["stack"]).dram_fraction)


def _blocks_in_room(executable: _core.Executable, block_bytes: list[float], dram_fraction: float) -> int:
    rooms = zip(_free_bytes(executable, dram_fraction), block_bytes, strict=True)
    return max(int(min((free * (1 - _SPARE) / each for free, each in rooms if each > 0), default=0)), 0)


def _state_bytes(executable: _core.Executable) -> list[float]:
    return [each.lasting_state_bytes for each in executable.chiplets]


def _free_bytes(executable: _core.Executable, dram_fraction: float) -> list[float]:
    """Of each chiplet, with a slot for each call that its pipeline holds."""
    room, calls = dram_fraction * executable.target.usable_dram_bytes, executable.mesh.pipeline
    return [room - each.slots_offset - calls * each.slot_bytes for each in executable.chiplets]
