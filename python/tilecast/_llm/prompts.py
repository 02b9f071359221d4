"""The forms that prompts come in."""

import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilecast._arguments import checked_integer
from tilecast._errors import InputError
from tilecast._llm.text import Tokenizer


class Prompt(NamedTuple):
    tokens: list[int]
    is_text: bool


def _plain(value: Any) -> Any:
    """Arrays and tensors become lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_batch(prompts: object) -> tuple[Sequence[object], bool]:
    """The prompts, and whether there was a single one rather than a list."""
    prompts = _plain(prompts)
    if isinstance(prompts, list | tuple) and not (prompts and isinstance(prompts[0], numbers.Number | Mapping)):
        if not prompts:
            raise InputError("there is no prompt; give a string, a list of token ids, or a list of either")
        return prompts, False
    return [prompts], True


def read_prompt(given: object, tokenizer: Tokenizer, vocabulary: int, *, chat: bool) -> Prompt:
    given = _plain(given)
    if isinstance(given, str):
        prompt = Prompt(tokenizer.encode([{"role": "user", "content": given}] if chat else given), True)
    elif not isinstance(given, list | tuple):
        raise InputError(f"a prompt is a string, a list of token ids or a list of messages, not {reprlib.repr(given)}")
    elif given and isinstance(given[0], Mapping):
        if not all(isinstance(each, Mapping) and {"role", "content"} <= each.keys() for each in given):
            raise InputError(f"each message must be a dict with a role and a content: {reprlib.repr(given)}")
        prompt = Prompt(tokenizer.encode(given), True)
    elif chat:
        raise InputError("chat applies to text, not to token ids")
    else:
        prompt = Prompt(list(given), False)
    if not prompt.tokens:
        raise InputError("a prompt is empty; it needs at least one token")
    return prompt._replace(tokens=[checked_integer("a token id", each, 0, vocabulary - 1) for each in prompt.tokens])
