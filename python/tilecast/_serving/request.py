"""One request of some traffic."""

from typing import NamedTuple

MAX_TOKENS = 2**31 - 1
MAX_HASH = 2**63 - 1
MAX_ARRIVAL_S = 1e10  # a double still tells microseconds apart


class Request(NamedTuple):
    """Two prompts start with the same tokens for as long as their `prefix_hashes` agree."""

    arrival_s: float
    prompt_tokens: int
    new_tokens: int
    prefix_hashes: tuple[int, ...] = ()
    hash_tokens: int = 0  # how many tokens each hash stands for
