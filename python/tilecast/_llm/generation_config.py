"""Reads the rules of a checkpoint's generation config, which src/serving/token_rules.cpp applies."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, field
from typing import Any

from tilecast._errors import ModelError
from tilecast._llm.source import Source

# Keys that would change the tokens, and the values beside null with which they do nothing.
_NOT_FOLLOWED: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "guidance_scale": (1,),
    "penalty_alpha": (0,),
    "encoder_repetition_penalty": (1,),
    "encoder_no_repeat_ngram_size": (0,),
    "token_healing": (False,),
    "sequence_bias": ([],),
    "stop_strings": ([],),
    "forced_bos_token_id": (),
    "forced_eos_token_id": (),
    "exponential_decay_length_penalty": (),
    "force_words_ids": (),
    "dola_layers": (),
    "watermarking_config": (),
}


def read_generation_settings(source: Source, config: dict[str, Any]) -> dict[str, Any]:
    """As in transformers, config.json counts only if there is no generation_config.json."""
    file = "generation_config.json"
    return source.json(file) if source.find(file) else config


def token_list(settings: dict[str, Any], key: str) -> list[int]:
    named = settings.get(key)
    tokens = [] if named is None else named if isinstance(named, list) else [named]
    if not all(type(token) is int for token in tokens):
        raise ModelError(f"{key} must be a token's number or a list of them, not {reprlib.repr(named)}")
    return tokens


def _number(settings: dict[str, Any], key: str, default: float) -> Any:
    value = default if settings.get(key) is None else settings[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e18:
        raise ModelError(f"{key} must be a number from 0 up, not {reprlib.repr(value)}")
    return value


@dataclass(frozen=True)
class TokenRules:
    """The fields are plain data, to be saved with the executable."""

    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int = 0
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    bad_words_ids: list[list[int]] = field(default_factory=list)
    not_followed: list[str] = field(default_factory=list)

    @staticmethod
    def read(settings: dict[str, Any]) -> TokenRules:
        counts = ("no_repeat_ngram_size", "min_length", "min_new_tokens")
        ngram, min_length, min_new_tokens = (int(_number(settings, key, 0)) for key in counts)
        words = settings.get("bad_words_ids") or []
        return TokenRules(
            _number(settings, "repetition_penalty", 1) or 1,
            ngram,
            min_length if settings.get("min_new_tokens") is None else 0,
            min_new_tokens,
            token_list(settings, "suppress_tokens"),
            token_list(settings, "begin_suppress_tokens"),
            [
                token_list({"bad_words_ids": word}, "bad_words_ids")
                for word in (words if type(words) is list else [words])
            ],
            [key for key, idle in _NOT_FOLLOWED.items() if settings.get(key) not in (None, *idle)],
        )
