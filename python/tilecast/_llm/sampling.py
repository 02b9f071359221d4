"""Chooses the next token from its logits."""

import numpy as np

from tilecast._arguments import checked_integer, checked_number
from tilecast._errors import RunError
from tilecast._llm.calls import Logits


class Sampler:
    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        self._temperature = checked_number("temperature", temperature)
        self._top_k = None if top_k is None else checked_integer("top_k", top_k, 1)
        self._top_p = 1 if top_p is None else checked_number("top_p", top_p, 1)
        self._random = np.random.default_rng(None if seed is None else checked_integer("seed", seed, 0, 2**64 - 1))

    def __call__(self, logits: Logits) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise RunError("the logits are not finite: the model overflows this precision; try bf16 or f32")
        if self._temperature == 0:
            return best
        order = np.argsort(-logits, kind="stable")[: self._top_k]
        with np.errstate(over="ignore"):
            totals = np.exp((logits[order].astype(np.float64) - logits[best]) / self._temperature).cumsum()
        nucleus = totals[np.searchsorted(totals, self._top_p * totals[-1])]
        return int(order[np.searchsorted(totals, self._random.random() * nucleus)])
