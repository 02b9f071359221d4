"""A language model, compiled once for prefill and decode."""

from __future__ import annotations

import json
import reprlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np

from tilecast import _core, _target
from tilecast._arguments import PathLike, checked_integer
from tilecast._compile import NARROW_PRECISIONS
from tilecast._errors import FileError, InputError
from tilecast._executable import Executable, load
from tilecast._frontends.files import unchanged_files
from tilecast._futures import raise_if_exiting
from tilecast._llm.build import build, checked_integers, warn_past_positions
from tilecast._llm.calls import DECODE, PREFILL, Call, Decoder, Logits, Ports, Sizes, Work
from tilecast._llm.calls_v1 import SizesV1
from tilecast._llm.estimate import Run, timed
from tilecast._llm.generation_config import TokenRules
from tilecast._llm.prompts import Prompt, as_batch, read_prompt
from tilecast._llm.sampling import Sampler
from tilecast._llm.text import TextStream, Tokenizer
from tilecast._profile import Profile

Stream = Callable[[int, Any], object]
DEFAULT_MAX_LEN = 2048
_PORTS: dict[int, Callable[..., Ports]] = {1: SizesV1, Sizes.VERSION: Sizes}


class LLM:
    """A causal language model on the simulated chip. Any thread may call it; calls take turns.

    Args:
        source: A Hugging Face name, a checkpoint's folder, or a lone config.json, which can only be timed.
        target: "atom", "rebel100", or anything that `tilecast.target` takes or returns.
        devices: How many devices to spread the model over.
        batch: How many sequences run at once.
        max_len: The most tokens in a sequence: its prompt and the new ones.
        precision: As for `tilecast.compile`. By default, the chip's own 16-bit type.
        weights: "int8", "int4" or "fp8", to store the matrices narrow, the output head included.
        chunk: How many tokens of each prompt one prefill call takes.
        block_size: How many tokens a block of the cache holds. By default 128.
        decode_batches: The batches that decode is compiled for, besides `batch`. A step runs the smallest that will do.
        kv_precision: "fp8" or "int8", to store the cache narrow.
        timing_only: Reads the config alone, even if there are weights.
    """

    @unchanged_files()
    def __init__(
        self,
        source: PathLike,
        target: PathLike | _target.Target = "atom",
        devices: int = 1,
        batch: int = 1,
        max_len: int = DEFAULT_MAX_LEN,
        precision: str | None = None,
        weights: str | None = None,
        *,
        chunk: int = 128,
        block_size: int | None = None,
        decode_batches: Sequence[int] | None = None,
        kv_precision: str | None = None,
        timing_only: bool = False,
    ) -> None:
        executable = build(
            source,
            target,
            devices=devices,
            batch=batch,
            max_len=max_len,
            precision=precision,
            weights=weights,
            chunk=chunk,
            block_size=block_size,
            decode_batches=decode_batches,
            kv_precision=kv_precision,
            timing_only=timing_only,
        )
        self._adopt(executable)

    @classmethod
    def load(cls, path: PathLike) -> LLM:
        """Opens a file that `save` wrote."""
        llm = cls.__new__(cls)
        try:
            llm._adopt(load(path))
        except (ValueError, KeyError, TypeError):
            raise FileError(f"{path} is not a language model that LLM.save wrote; try tilecast.load") from None
        return llm

    def _adopt(self, executable: Executable) -> None:
        metadata = json.loads(executable._core.metadata)["llm"]
        self._executable = executable
        self._sizes = _PORTS[metadata.get("ports", 1)](**metadata["sizes"])
        self._tokenizer = Tokenizer.from_saved(metadata["tokenizer"])
        self._rules = TokenRules(**metadata.get("token_rules", {}))
        self._positions: int | None = metadata.get("positions")
        self._longest: int | None = metadata.get("longest")
        self._parameters: int | None = metadata.get("parameters")
        self._notes: list[str] = metadata.get("notes", [])
        self._end_tokens: list[int] = metadata["end_tokens"]
        self._turn = threading.RLock()
        self._is_generating = False

    @property
    def executable(self) -> Executable:
        """For `tilecast.verify` and `describe`. Its entries are decode and prefill."""
        return self._executable

    def save(self, path: PathLike) -> None:
        """Writes one .tcast file, tokenizer included, whole or not at all."""
        self._executable.save(path)

    def generate(
        self,
        prompts: Any,
        max_new_tokens: int = 32,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        chat: bool = False,
        ignore_eos: bool = False,
        stream: Stream | None = None,
        return_logits: bool = False,
        use_generation_config: bool = True,
    ) -> Any:
        """Continues a prompt, or each of a list of prompts. Text gives the new text, and ids give the new ids.

        Args:
            prompts: Each is a string, a list of token ids, or a list of messages `{"role": ..., "content": ...}`.
            max_new_tokens: The most tokens to add. An end-of-text token ends a sequence sooner, as its last id.
            temperature: 0 takes the likeliest token. The default is 0, or 1 with `top_k` or `top_p`.
            top_k: Samples among so many of the likeliest tokens.
            top_p: Samples among the fewest tokens whose probabilities add up to this.
            seed: Makes sampling repeatable.
            chat: Puts each string into the chat template, as the user's message.
            ignore_eos: Goes on past end-of-text tokens.
            stream: Is called with a prompt's index and each new piece of text, or each new id, as it is made.
            return_logits: Returns (results, logits of prompts x steps x vocabulary), with NaN after a sequence's end.
            use_generation_config: Follows the checkpoint's repetition penalty, banned tokens and least length.
        """
        if self._executable.precision in NARROW_PRECISIONS:
            raise InputError(
                f"a language model in {self._executable.precision} has no calibration data, so it can be timed but "
                f"cannot generate. Use weights={self._executable.precision!r} instead"
            )
        if self._executable._core.timing_only:
            raise InputError(
                "this model has no weights, so it can be timed (estimate, profile) but cannot generate. "
                "Give a Hugging Face name, or a folder with config.json and safetensors files"
            )
        if stream is not None and not callable(stream):
            raise InputError(f"stream must be a function of (index, piece), not {reprlib.repr(stream)}")
        count = checked_integer("max_new_tokens", max_new_tokens, 0)
        sampler = Sampler(temperature, top_k, top_p, seed)
        rules = self._rules if use_generation_config else TokenRules()
        rules.check_followed()
        given, is_single = as_batch(prompts)
        read = [read_prompt(each, self._tokenizer, self._sizes.vocabulary, chat=chat) for each in given]
        self._check_length(max(len(prompt.tokens) for prompt in read), count)

        replies = [_Reply(prompt, self._tokenizer) for prompt in read]
        ends = [] if ignore_eos else self._end_tokens

        def choose(index: int, logits: Logits) -> int:
            return sampler(rules.apply(logits, read[index].tokens, replies[index].tokens, self._end_tokens))

        with self._own_cache():
            for index, token, logits in self._tokens(read, count, choose, ends):
                reply = replies[index]
                reply.tokens.append(token)
                if return_logits:
                    reply.logits.append(logits)
                if stream is not None:
                    piece = reply.newest_piece(is_last=token in ends or len(reply.tokens) == count)
                    if piece != "":
                        stream(index, piece)
        results = replies[0].result() if is_single else [reply.result() for reply in replies]
        return (results, _stacked_logits(replies, self._sizes.vocabulary)) if return_logits else results

    def estimate(self, prompt_tokens: int = 128, new_tokens: int = 128, *, routing_skew: float = 0) -> dict[str, Any]:
        """Simulated `ttft_ms`, `decode_step_ms` and `tokens_per_s`, `device_bytes`, and what limits them.

        Tokens draw their experts at random. The nth most popular is 1 / n ** `routing_skew` as likely as the first.
        """
        figures = self._planned_run(prompt_tokens, new_tokens, routing_skew).estimate()
        return figures | {"parameters": self._parameters, "assumptions": self._notes + figures["assumptions"]}

    def profile(self, prompt_tokens: int = 128, new_tokens: int = 2, *, routing_skew: float = 0) -> Profile:
        """Times each prefill call, which gives the first new token, and each decode step after it."""
        timing = self._planned_run(prompt_tokens, new_tokens, routing_skew).profile()
        return Profile(lambda: timing)

    def profile_step(self, contexts: Sequence[int], tokens: int | None = None, *, routing_skew: float = 0) -> Profile:
        """Times a decode step of sequences with so many cached tokens each, or a prefill chunk of `tokens`."""
        sizes = self._sizes
        count = 1 if tokens is None else checked_integer("tokens", tokens, 1, sizes.chunk)
        starts = checked_integers("contexts", contexts, 0, sizes.max_len - count)
        if tokens is not None and len(starts) > 1:
            raise InputError(f"a prefill chunk is of one sequence, but {len(starts)} contexts were given")
        if len(starts) > sizes.batch:
            raise InputError(f"{len(starts)} contexts do not fit batch={sizes.batch}. Compile with a larger batch")
        work = [Work(place, start, [0] * count) for place, start in enumerate(starts)]
        timing = timed(self._executable._core, sizes, [(DECODE if tokens is None else PREFILL, work)], routing_skew)
        return Profile(lambda: timing)

    def __repr__(self) -> str:
        return f"<tilecast.LLM of batch {self._sizes.batch} and max_len {self._sizes.max_len}: {self._executable!r}>"

    def _planned_run(self, prompt_tokens: int, new_tokens: int, routing_skew: float) -> Run:
        lengths = checked_integer("prompt_tokens", prompt_tokens, 1), checked_integer("new_tokens", new_tokens, 1)
        self._check_length(*lengths)
        return Run(self._executable._core, self._sizes, *lengths, routing_skew)

    def _check_length(self, prompt_tokens: int, new_tokens: int) -> None:
        total = prompt_tokens + new_tokens
        if self._longest is not None and total > self._longest:
            raise InputError(f"{total} tokens exceed the {self._longest} positions that the model has. Ask for fewer")
        if total > self._sizes.max_len:
            raise InputError(
                f"a prompt of {prompt_tokens} tokens and {new_tokens} new ones do not fit max_len="
                f"{self._sizes.max_len}. Ask for fewer, or compile with max_len={total} (--max-len {total})"
            )
        warn_past_positions(f"a sequence of {total} tokens", total, self._positions)

    @contextmanager
    def _own_cache(self) -> Iterator[None]:
        with self._turn:
            if self._is_generating:
                raise InputError("generate was called from its own stream function; let the first call end")
            self._is_generating = True
            try:
                yield
            finally:
                self._is_generating = False

    def _tokens(
        self, prompts: Sequence[Prompt], count: int, choose: Callable[[int, Logits], int], ends: Sequence[int]
    ) -> Iterator[tuple[int, int, Logits]]:
        """A prompt's index, its next token, and the logits behind that. Prompts run a batch at a time."""
        decoder = Decoder(self._sizes, self._run)
        for first in range(0, len(prompts), self._sizes.batch):
            batch = [prompt.tokens for prompt in prompts[first : first + self._sizes.batch]]
            for step in decoder.steps(batch, count, lambda place, logits: choose(first + place, logits), ends):  # noqa: B023
                for row, token in step.tokens.items():
                    yield first + row, token, step.logits[row]

    @cached_property
    def _runtime(self) -> _core.Runtime:
        return _core.Runtime(self._executable._core, 0, None)

    def _run(self, call: Call) -> Logits:
        arrays: list[object] = [call.inputs[port.name] for port in self._executable._core.inputs(call.entry)]
        outputs = self._runtime.run(call.entry, arrays, raise_if_exiting)
        return cast("Logits", outputs[0])


class _Reply:
    def __init__(self, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self.tokens: list[int] = []
        self.logits: list[Logits] = []
        self._prompt = prompt
        self._tokenizer = tokenizer
        self._text = TextStream(tokenizer, prompt.tokens)

    def newest_piece(self, *, is_last: bool) -> str | int:
        return self._text.fresh_text(self.tokens, is_last=is_last) if self._prompt.is_text else self.tokens[-1]

    def result(self) -> str | list[int]:
        return self._tokenizer.continuation(self._prompt.tokens, self.tokens) if self._prompt.is_text else self.tokens


def _stacked_logits(replies: Sequence[_Reply], vocabulary: int) -> Logits:
    stacked = np.full((len(replies), max(len(reply.logits) for reply in replies), vocabulary), np.nan, np.float32)
    for index, reply in enumerate(replies):
        for step, logits in enumerate(reply.logits):
            stacked[index, step] = logits
    return stacked
