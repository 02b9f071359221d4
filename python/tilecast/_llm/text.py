"""Between text and tokens: the checkpoint's tokenizer and its chat template."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from tilecast._errors import FileError, InputError
from tilecast._extras import needs_extra
from tilecast._llm.source import Source

Conversation = Sequence[Mapping[str, Any]]


@dataclass
class Tokenizer:
    """The fields are plain data, to be saved with the executable."""

    definition: str | None = None  # tokenizer.json
    chat_template: str | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def read(source: Source) -> Tokenizer:
        settings = source.json("tokenizer_config.json")
        template = source.text("chat_template.jinja") or settings.get("chat_template")
        if isinstance(template, list):
            named = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
            template = next(named, {}).get("template")
        special_tokens = {
            key: str(value.get("content") if isinstance(value, dict) else value)
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        return Tokenizer(source.text("tokenizer.json"), template if isinstance(template, str) else None, special_tokens)

    def encode(self, prompt: str | Conversation) -> list[int]:
        text = prompt if isinstance(prompt, str) else self._render(prompt)
        try:
            text.encode()
        except UnicodeError:
            raise InputError("a prompt holds bytes that are not valid UTF-8") from None
        # A template writes the special tokens itself.
        return list(self._codec.encode(text, add_special_tokens=isinstance(prompt, str)).ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._codec.decode(tokens, skip_special_tokens=True))

    @cached_property
    def _codec(self) -> Any:
        if self.definition is None:
            raise InputError("the checkpoint has no tokenizer.json, so prompts must be lists of token ids")
        with needs_extra("llm", "a prompt of text"):
            import tokenizers
        try:
            codec = tokenizers.Tokenizer.from_str(self.definition)
        except Exception as error:  # the library raises nothing more specific
            raise FileError(f"the checkpoint's tokenizer.json is damaged ({error}); fetch it again") from None
        codec.no_truncation()
        codec.no_padding()
        return codec

    def _render(self, messages: Conversation) -> str:
        if self.chat_template is None:
            raise InputError("the checkpoint has no chat template; give plain text, without chat")
        with needs_extra("llm", "a chat template"):
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **style: json.dumps(value, **{"ensure_ascii": False, **style})
        environment.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
        try:
            template = environment.from_string(self.chat_template)
            return template.render(self.special_tokens, messages=messages, add_generation_prompt=True)
        except Exception as error:  # a template is a program, and can fail in any way
            raise InputError(f"the chat template cannot format these messages: {error}") from None


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


class TextStream:
    """Gives out a growing text once each, holding back a character whose bytes lie in several tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._given = 0

    def fresh_text(self, tokens: list[int], *, is_last: bool) -> str:
        text = self._tokenizer.decode(tokens)
        fresh = (text if is_last else text.rstrip("\N{REPLACEMENT CHARACTER}"))[self._given :]
        self._given += len(fresh)
        return fresh
