"""How far a compiled language model's next tokens are from those of the same model in fp32."""

import math
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast import _target
from tilecast._arguments import PathLike
from tilecast._compile import NARROW_PRECISIONS
from tilecast._errors import InputError
from tilecast._frontends.pretrained import is_pretrained, open_store
from tilecast._llm.calibration import read_texts
from tilecast._llm.model import LLM

_TEXT = (
    "The town grew up where the river could be crossed. At first there was only a ferry and an inn, but after the "
    "bridge was built, farmers came every Saturday to sell wool, cheese and apples. The railway arrived in 1861 and "
    "brought coal, newspapers and visitors from the city. Today most people work in the hospital or the two schools. "
    "The old station has become a library, and its reading room is open from nine in the morning until six in the "
    "evening. If you want to see the whole valley, follow the path behind the church to the top of the hill. The walk "
    "takes about half an hour, and on a clear day you can see the sea."
)
_MOST_TOKENS = 512  # of each text
_PROMPT_TOKENS = 8
_SEEDED_TOKENS = 64
_AMPLE_DRAM_GIB = 1024


class Agreement(NamedTuple):
    precision: str
    tokens: int
    kl: float
    top_token: float
    error: float  # of the logits, relative
    largest: float  # of the reference's logits


def is_language_model(model: object) -> bool:
    """A config; or a folder or a name such as Qwen/Qwen3-4B, if its config is that of a causal language model."""
    if isinstance(model, str | os.PathLike) and Path(model).suffix == ".json":
        return True
    return is_pretrained(model) and open_store(str(model), extra="llm").is_language_model


def measure_agreement(
    source: PathLike, chip: _target.Target, texts: Any, reference: PathLike | None, options: dict[str, Any]
) -> Agreement:
    """Both models prefill the start of each text, and are then made to decode the rest."""
    roomy = _target.target(chip, {"dram.size_gib": _AMPLE_DRAM_GIB})
    exact = _compiled(source if reference is None else reference, roomy, precision="f32")
    vocabulary = exact._model.vocabulary
    if texts is None:
        seeded = np.random.default_rng(0).integers(vocabulary, size=_SEEDED_TOKENS)
        texts = [_TEXT if exact._tokenizer.has_vocabulary else seeded]
    read = [text[: exact._model.max_len - 1] for text in read_texts("inputs", texts, exact._tokenizer, vocabulary)]
    if options["precision"] in NARROW_PRECISIONS and options["calibration"] is None:
        options = options | {"calibration": read}
    llm = _compiled(source, chip, **options)
    if llm._model.vocabulary != vocabulary:
        raise InputError(f"{source} has {llm._model.vocabulary} tokens, but the reference {reference} has {vocabulary}")
    rows = [
        _compare(*(each._forced_logits(text, min(_PROMPT_TOKENS, -(-len(text) // 2))) for each in (llm, exact)))
        for text in read
    ]
    kl, agrees, squared_error, squares, largest = np.concatenate(rows, axis=1)
    with np.errstate(all="ignore"):
        error = float(np.sqrt(squared_error.sum() / squares.sum()))
    return Agreement(
        llm.executable.precision, len(kl), float(kl.mean()), float(agrees.mean()), error, float(largest.max())
    )


def _compiled(source: PathLike, chip: _target.Target, **options: Any) -> LLM:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "max_len=")
        llm = LLM(source, chip, max_len=_MOST_TOKENS + 1, chunk=_PROMPT_TOKENS, **options)
    if llm.executable._core.timing_only:
        raise InputError(f"{source} has no weights to check. Give a Hugging Face name, or a checkpoint's folder")
    return llm


def _compare(logits: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Five figures for each position."""
    figures = []
    with np.errstate(all="ignore"):
        for own, true in zip(logits, expected, strict=True):
            own_logs, true_logs = _log_softmax(own), _log_softmax(true)
            kl = np.maximum(np.exp(true_logs) @ (true_logs - own_logs), 0)
            figures.append(
                [kl, own.argmax() == true.argmax(), np.square(own - true).sum(), true @ true, abs(true).max()]
            )
    return np.array(figures, np.float64).T


def _log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted: NDArray[np.float64] = logits.astype(np.float64) - logits.max()
    return shifted - math.log(np.exp(shifted).sum())
