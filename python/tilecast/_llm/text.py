"""Between text and tokens, by transformers' own tokenizer and chat template."""

from __future__ import annotations

import base64
import json
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tilecast._errors import FileError, InputError
from tilecast._extras import needs_extra
from tilecast._files import read_text, reading
from tilecast._llm.source import CONFIG, Source

Conversation = Sequence[Mapping[str, Any]]

_TEXT_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "tekken.json")
_BINARY_VOCABULARIES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tiktoken.model")
_SETTINGS = "tokenizer_config.json"
_OTHERS = (CONFIG, _SETTINGS, "special_tokens_map.json", "added_tokens.json", "merges.txt", "chat_template.jinja")


@dataclass
class Tokenizer:
    """The checkpoint's files, as plain data to be saved with the executable."""

    texts: dict[str, str] = field(default_factory=dict)
    binaries: dict[str, str] = field(default_factory=dict)  # in base 64
    name: str = ""  # transformers mends the settings of some repositories by their names

    @staticmethod
    def read(source: Source) -> Tokenizer:
        tokenizer = Tokenizer(name=source.name if source.is_on_hub else "")
        for file in (*_TEXT_VOCABULARIES, *_OTHERS):
            if (path := source.find(file)) is None:
                continue
            if file.endswith(".json"):
                contents = source.json(file)
                tokenizer.texts[file] = json.dumps(_with_typed_tokens(contents) if file == _SETTINGS else contents)
            else:
                tokenizer.texts[file] = read_text(path)
        for file in _BINARY_VOCABULARIES:
            if (path := source.find(file)) is not None:
                with reading(path):
                    tokenizer.binaries[file] = base64.b64encode(path.read_bytes()).decode()
        return tokenizer

    @staticmethod
    def from_saved(saved: dict[str, Any]) -> Tokenizer:
        if "definition" not in saved:
            return Tokenizer(**saved)
        # Release 0.1.0 kept tokenizer.json, the template and the special tokens.
        settings = saved["special_tokens"] | {"chat_template": saved["chat_template"]}
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        files = {"tokenizer.json": saved["definition"], _SETTINGS: json.dumps(settings)}
        return Tokenizer(files if saved["definition"] else {})

    @property
    def has_vocabulary(self) -> bool:
        return bool(self.binaries or self.texts.keys() & _TEXT_VOCABULARIES)

    @property
    def has_chat_template(self) -> bool:
        return self.has_vocabulary and bool(self._codec.chat_template)

    def encode(self, prompt: str | Conversation) -> list[int]:
        text = prompt if isinstance(prompt, str) else self._render(prompt)
        try:
            text.encode()
        except UnicodeError:
            raise InputError("a prompt holds bytes that are not valid UTF-8") from None
        # A template writes the special tokens itself.
        return list(self._codec(text, add_special_tokens=isinstance(prompt, str), verbose=False)["input_ids"])

    def continuation(self, prompt: list[int], new: list[int]) -> str:
        """The text that the new tokens add. Decoded alone, they could lose the space that they start with."""
        before, whole = self._decode(prompt), self._decode(prompt + new)
        return whole[len(before) :] if whole.startswith(before) else self._decode(new)

    def _decode(self, tokens: list[int]) -> str:
        return str(self._codec.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    @cached_property
    def _codec(self) -> Any:
        if not self.has_vocabulary:
            raise InputError(
                "the checkpoint has no tokenizer.json or other vocabulary, and so no chat template. "
                "Prompts must be lists of token ids"
            )
        logging.getLogger("transformers").addFilter(_is_not_about_pytorch)
        with needs_extra("llm", "a prompt of text"):
            from transformers import AutoConfig, AutoTokenizer
        with tempfile.TemporaryDirectory() as folder:
            # A saved model's names are not trusted as paths.
            for file in self.texts.keys() & (*_TEXT_VOCABULARIES, *_OTHERS):
                Path(folder, file).write_text(self.texts[file], encoding="utf-8")
            for file in self.binaries.keys() & _BINARY_VOCABULARIES:
                Path(folder, file).write_bytes(base64.b64decode(self.binaries[file]))
            config = None
            with suppress(Exception):  # AutoTokenizer then decides whether it can do without
                config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
                config.name_or_path = self.name
            try:
                return AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
            except Exception as error:  # the libraries raise nothing more specific
                cause = " ".join(str(error).replace(folder, "the checkpoint").split())
                raise FileError(
                    f"transformers cannot load the checkpoint's tokenizer ({type(error).__name__}: {cause}). "
                    "Fetch its files again, or give token ids; a repository's own code is never run"
                ) from None

    def _render(self, messages: Conversation) -> str:
        codec = self._codec
        if not codec.chat_template:
            raise InputError("the checkpoint has no chat template; give plain text, without chat")
        try:
            return str(codec.apply_chat_template(list(map(dict, messages)), add_generation_prompt=True, tokenize=False))
        except Exception as error:  # a template is a program, and can fail in any way
            raise InputError(f"the chat template cannot format these messages: {error}") from None


def _with_typed_tokens(settings: dict[str, Any]) -> dict[str, Any]:
    """Files written by hand leave out the mark by which transformers knows a token that is given as an object."""
    tokens = {key: value for key, value in settings.items() if key.endswith("_token") and isinstance(value, dict)}
    return settings | {key: {"__type": "AddedToken", **value} for key, value in tokens.items()}


def _is_not_about_pytorch(record: logging.LogRecord) -> bool:
    """Its tokenizers need none, but transformers remarks on its absence."""
    return "PyTorch was not found" not in record.getMessage()


class TextStream:
    """Gives out a growing text once each, holding back a character whose bytes lie in several tokens."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int]) -> None:
        self._tokenizer = tokenizer
        self._prompt = prompt
        self._given = 0

    def fresh_text(self, tokens: list[int], *, is_last: bool) -> str:
        text = self._tokenizer.continuation(self._prompt, tokens)
        fresh = (text if is_last else text.rstrip("\N{REPLACEMENT CHARACTER}"))[self._given :]
        self._given += len(fresh)
        return fresh
