"""The values that are worth trying on a platform, where the user has not listed them."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilecast import _core, _target
from tilecast._llm.build import default_chunk
from tilecast._serving.planning.question import Choices, Platform, Question
from tilecast._serving.planning.vendor import LEAST_BLOCK, runs_through_optimum
from tilecast._serving.request import Request

_TENSORS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_PIPELINES = (1, 2, 3, 4, 6, 8, 12, 16)
_MOST_BATCH = 512
_CHUNKS = 64, 4096
_BLOCKS, _FIRST_BLOCK = (32, 128, 512), 128
_MOST_LEN = 1 << 24


def power_of_two_from(value: float) -> int:
    return 1 << (max(int(np.ceil(value)), 1) - 1).bit_length()


def nearest(values: Sequence[int], wanted: float) -> int:
    """The first that is at least `wanted`, or else the last."""
    return next((value for value in values if value >= wanted), values[-1])


def _doublings(least: int, most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length()) if 1 << power >= least]


def max_len_for(requests: Sequence[Request], *, has_stack: bool) -> int:
    """A stack's blocks must divide it."""
    longest = max(each.prompt_tokens + each.new_tokens for each in requests)
    return min(power_of_two_from(longest) if has_stack else -(-longest // _FIRST_BLOCK) * _FIRST_BLOCK, _MOST_LEN)


def choices_for(platform: Platform, question: Question, listed: Mapping[str, Sequence[int]]) -> Choices:
    chip, max_len = _target.target(platform.chip.target(), dict(platform.overrides)), question.max_len
    stack = None if platform.stack_toml is None else _core.parse_stack(platform.stack_toml)
    is_plain = stack is not None and runs_through_optimum(stack)
    most_open = min(len(question.requests), question.max_concurrency or _MOST_BATCH, _MOST_BATCH)
    usual: dict[str, Sequence[int]] = {
        "tensor": _TENSORS if stack is None else _doublings(1, _TENSORS[-1]),
        "pipeline": (1,) if is_plain else _PIPELINES,
        "stage_batch": _doublings(1, power_of_two_from(most_open)),
        "chunk": _doublings(_CHUNKS[0], min(_CHUNKS[1], max_len)) or [max_len],
        "block_size": _BLOCKS,
    }
    first_chunk, first_block = default_chunk(chip), _FIRST_BLOCK
    if stack is not None:
        largest = stack.block_size(max_len)
        usual["block_size"] = [*(size for size in _doublings(LEAST_BLOCK, largest - 1) if max_len % size == 0), largest]
        first_chunk, first_block = stack.chunk, power_of_two_from(float(np.mean(question.prompts + question.replies)))
    values = {name: sorted(listed.get(name) or given) for name, given in usual.items()}
    return Choices(
        **values,
        expert=(False,) if is_plain else (False, True),
        has_small_batches=(False, True),
        most_devices=min(int(chip.settings["device_link.max_devices"].value), question.max_devices),
        first_chunk=nearest(values["chunk"], first_chunk),
        first_block_size=nearest(values["block_size"], first_block),
    )
