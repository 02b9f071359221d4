"""From prompts to tokens, and from new tokens to the text that a client sees."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilecast._errors import InputError
from tilecast._llm.prompts import read_prompt
from tilecast._llm.text import TextStream, Tokenizer

FILLER = "[filler] "
_ROUGH_TOKEN = re.compile(r"[A-Za-z0-9]{1,12}|\S")


@dataclass(frozen=True)
class Texts:
    tokenizer: Tokenizer
    vocabulary: int
    is_filler: bool

    def tokens(self, prompt: Any) -> list[int]:
        """`prompt` is text, token ids or messages. Filler can do without a template or a tokenizer."""
        is_chat = isinstance(prompt, list) and bool(prompt) and isinstance(prompt[0], dict)
        if self.is_filler and is_chat and not self.tokenizer.has_chat_template:
            prompt = "\n".join(message["content"] for message in prompt)
        if self.is_filler and isinstance(prompt, str) and not self.tokenizer.has_vocabulary:
            prompt = [zlib.crc32(word.encode()) for word in _ROUGH_TOKEN.findall(prompt)]
        elif self.is_filler and (is_chat or isinstance(prompt, str)):
            prompt = self.tokenizer.encode(prompt)  # which may be another model's
        else:
            return read_prompt(prompt, self.tokenizer, self.vocabulary, chat=False).tokens
        if not prompt:
            raise InputError("a prompt is empty; it needs at least one token")
        return [token % self.vocabulary for token in prompt]


class ReplyText:
    """Gives out each piece once. It holds back what may yet turn out to start a stop string."""

    def __init__(self, texts: Texts, prompt: list[int], stops: Sequence[str]) -> None:
        self.is_stopped = False
        self._texts, self._stops = texts, stops
        self._stream = TextStream(texts.tokenizer, prompt)
        self._tokens: list[int] = []
        self._held = ""

    def add(self, token: int, *, is_last: bool) -> str:
        text = self._held + self._piece(token, is_last=is_last)
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.is_stopped = True
            return text[: min(found)]
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        end = len(text) if is_last else next(starts, len(text))
        self._held = text[end:]
        return text[:end]

    def _piece(self, token: int, *, is_last: bool) -> str:
        if self._texts.is_filler:
            return FILLER
        if not self._texts.tokenizer.has_vocabulary:
            return f" {token}"
        self._tokens.append(token)
        return self._stream.fresh_text(self._tokens, is_last=is_last)
