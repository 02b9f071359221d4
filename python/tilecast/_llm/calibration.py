"""Calibrates a language model's activations on text."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._calibration import StandIn
from tilecast._errors import InputError
from tilecast._executable import Port
from tilecast._llm.prompts import read_prompt
from tilecast._llm.text import Tokenizer

_MOST_WINDOW_TOKENS = 128


def read_texts(what: str, texts: Any, tokenizer: Tokenizer, vocabulary: int) -> list[list[int]]:
    """Each text is as a prompt of `generate` is."""
    if isinstance(texts, Mapping | str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"{what} must be a list of texts, such as ['Once upon a time'], not {reprlib.repr(texts)}")

    def tokens_of(number: int, text: object) -> list[int]:
        try:
            return read_prompt(text, tokenizer, vocabulary, chat=False).tokens
        except InputError as error:
            raise InputError(f"text {number} of {what}: {error}") from None

    read = [tokens_of(number, text) for number, text in enumerate(texts, 1)]
    if not read:
        raise InputError(f"{what} is empty; give at least one text, or leave it out")
    return read


def stand_in_for(texts: Sequence[Sequence[int]], max_len: int, make_graph: Callable[[int], _core.Graph]) -> StandIn:
    """The texts run a window at a time, each as a new sequence. `make_graph` makes a prefill of so many tokens."""
    window = min(max(map(len, texts)), max_len, _MOST_WINDOW_TOKENS)

    def samples_for(ports: Sequence[Port]) -> Iterator[dict[str, NDArray[Any]]]:
        for text in texts:
            for start in range(0, len(text), window):
                # A last window overlaps the one before it, and a short text repeats.
                tokens = np.resize(text[max(min(start, len(text) - window), 0) :][:window], window)
                known = {"tokens": tokens, "positions": np.arange(window), "totals": window, "last_rows": window - 1}
                yield {port.name: np.full(port.shape, known.get(port.name, 0), port.dtype) for port in ports}

    return StandIn(lambda: make_graph(window), samples_for)
