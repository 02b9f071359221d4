"""A language model, compiled once for prefill and decode."""

from __future__ import annotations

import json
import reprlib
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core, _target
from tilecast._arguments import PathLike, checked_integer, checked_number
from tilecast._compile import NARROW_PRECISIONS
from tilecast._errors import CapacityError, FileError, InputError
from tilecast._executable import Executable, load
from tilecast._frontends.files import unchanged_files
from tilecast._futures import raise_if_exiting
from tilecast._llm.build import build, checked_integers, warn_past_positions
from tilecast._llm.estimate import Run
from tilecast._llm.prompts import Prompt, as_batch, read_prompt
from tilecast._llm.text import TextStream, Tokenizer
from tilecast._parallel import Parallel
from tilecast._profile import Profile
from tilecast._report.language_model import run_page, step_page
from tilecast._serving.simulation import ServingRun
from tilecast._serving.traffic import Requests

Logits = NDArray[np.float32]
Stream = Callable[[int, Any], object]
DEFAULT_MAX_LEN = 2048
_MAX_ROUTING_SKEW = 16
_MAX_COUNT = 2**31 - 1


class LLM:
    """A causal language model on the simulated chip. Any thread may call it; calls take turns.

    Args:
        source: A Hugging Face name, a checkpoint's folder, or a lone config.json, which can only be timed.
        target: "atom", "rebel100", or anything that `tilecast.target` takes or returns.
        devices: How many devices to spread the model over.
        batch: How many sequences run at once, on all replicas together.
        max_len: The most tokens in a sequence: its prompt and the new ones.
        precision: As for `tilecast.compile`. By default, the chip's own 16-bit type.
        weights: "int8", "int4" or "fp8", to store narrow the matrices that the checkpoint has wide.
        parallel: How the devices share the work: `{"tensor": 2, "pipeline": 2, "data": 2, "expert": True}`, whose
            product is `devices`. By default it is chosen by cost, or with a `stack` is all tensor.
        chunk: How many tokens of a prompt one prefill call takes. By default, enough to keep the chip busy.
        block_size: How many tokens a block of the cache holds. By default 128.
        cache_blocks: How many blocks a replica's cache has. By default, enough for `batch` sequences of `max_len`.
            "auto", the default with a `stack`, takes fewer if DRAM has no room for those.
        decode_batches: The batches that decode is compiled for, besides `batch`. A step runs the smallest that will do.
        kv_precision: "fp8" or "int8", to store the cache narrow.
        stack: "vllm-rbln", "optimum-rbln" or a stack file: the serving software, whose rules and host time apply.
        calibration: Texts, or any other prompts, from which the precisions "int8" and "fp8" take their scales.
        timing_only: Reads the config alone, even if there are weights.
    """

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
        parallel: Parallel | None = None,
        chunk: int | None = None,
        block_size: int | None = None,
        cache_blocks: int | str | None = None,
        decode_batches: Sequence[int] | None = None,
        kv_precision: str | None = None,
        stack: PathLike | None = None,
        calibration: Iterable[Any] | None = None,
        timing_only: bool = False,
    ) -> None:
        with unchanged_files():
            executable = build(
                source,
                target,
                devices=devices,
                parallel=parallel,
                batch=batch,
                max_len=max_len,
                precision=precision,
                weights=weights,
                chunk=chunk,
                block_size=block_size,
                cache_blocks=cache_blocks,
                decode_batches=decode_batches,
                kv_precision=kv_precision,
                stack=stack,
                calibration=calibration,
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
        self._metadata: dict[str, Any] = json.loads(executable._core.metadata)["llm"]
        self._executable = executable
        self._model = _core.LanguageModel(executable._core)
        self._metadata.setdefault("batch", self._model.batch)
        self._tokenizer = Tokenizer.from_saved(self._metadata.pop("tokenizer"))
        self._timer = _core.StepTimer(executable._core)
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
            seed: Makes sampling repeatable. The other prompts do not change a prompt's draws.
            chat: Puts each string into the chat template, as the user's message.
            ignore_eos: Goes on past end-of-text tokens.
            stream: Is called with a prompt's index and each new piece of text, or each new id, as it is made.
            return_logits: Returns (results, logits of prompts x steps x vocabulary), with NaN after a sequence's end.
            use_generation_config: Follows the checkpoint's repetition penalty, banned tokens and least length.
        """
        if self._executable.precision in NARROW_PRECISIONS and self._executable._core.timing_only:
            raise InputError(
                f"a language model in {self._executable.precision} has no calibration data, so it can be timed but "
                f"cannot generate. Give calibration=[texts] (--calibration FILE), or use "
                f"weights={self._executable.precision!r} instead"
            )
        if self._executable._core.timing_only:
            raise InputError(
                "this model has no weights, so it can be timed (estimate, profile) but cannot generate. "
                "Give a Hugging Face name, or a folder with config.json and safetensors files"
            )
        if stream is not None and not callable(stream):
            raise InputError(f"stream must be a function of (index, piece), not {reprlib.repr(stream)}")
        count = checked_integer("max_new_tokens", max_new_tokens, 0)
        options = _core.GenerateOptions(
            *_sampling(temperature, top_k, top_p, seed), bool(ignore_eos), bool(use_generation_config)
        )
        given, is_single = as_batch(prompts)
        read = [read_prompt(each, self._tokenizer, self._model.vocabulary, chat=chat) for each in given]
        self._check_length(max(len(prompt.tokens) for prompt in read), count)
        replies = [_Reply(prompt, self._tokenizer) for prompt in read]

        def take(index: int, token: int, is_last: bool, logits: Logits) -> None:
            reply = replies[index]
            reply.tokens.append(token)
            if return_logits:
                reply.logits.append(logits)
            if stream is not None and (piece := reply.newest_piece(is_last=is_last)) != "":
                stream(index, piece)

        with self._own_cache():
            self._model.generate([_core.Prompt(each.tokens, count) for each in read], options, take, raise_if_exiting)
        results = replies[0].result() if is_single else [reply.result() for reply in replies]
        return (results, _stacked_logits(replies, self._model.vocabulary)) if return_logits else results

    def estimate(self, prompt_tokens: int = 128, new_tokens: int = 128, *, routing_skew: float = 0) -> dict[str, Any]:
        """Simulated `ttft_ms`, `decode_step_ms` and `tokens_per_s`, `device_bytes`, and what limits them.

        Tokens draw their experts at random. The nth most popular is 1 / n ** `routing_skew` as likely as the first.
        """
        return self._planned_run(prompt_tokens, new_tokens, routing_skew).estimate()

    def profile(self, prompt_tokens: int = 128, new_tokens: int = 2, *, routing_skew: float = 0) -> Profile:
        """Times each prefill call, which gives the first new token, and each decode step after it."""
        run = self._planned_run(prompt_tokens, new_tokens, routing_skew)
        return Profile(lambda: run.timing, partial(run_page, run))

    def profile_step(self, contexts: Sequence[int], tokens: int | None = None, *, routing_skew: float = 0) -> Profile:
        """Times a decode step of sequences with so many cached tokens each, or a prefill chunk of `tokens`."""
        cached = checked_integers("contexts", contexts, 0, _MAX_COUNT)
        count = None if tokens is None else checked_integer("tokens", tokens, 1)
        skew = checked_number("routing_skew", routing_skew, _MAX_ROUTING_SKEW)
        if count is None and len(cached) > self._metadata["batch"]:
            raise InputError(
                f"{len(cached)} sequences do not fit batch={self._metadata['batch']}. Compile with a larger batch"
            )
        replicas = min(self._executable._core.mesh.data, len(cached))
        calls = [self._model.plan_step(cached[replica::replicas], count, skew) for replica in range(replicas)]
        timing = _core.time_planned_calls(self._executable._core, calls)
        return Profile(lambda: timing, partial(step_page, self._metadata, timing, cached, count))

    def simulate(
        self,
        requests: Requests,
        max_concurrency: int | None = None,
        prefix_cache: bool = False,
        seed: int = 0,
        *,
        goodput: Mapping[str, float] | None = None,
        routing_skew: float = 0,
    ) -> ServingRun:
        """Plays traffic through this model's service, without values: latencies, throughput, and what limits them.

        Args:
            requests: A trace's path, dicts of `arrival_s`, `prompt_tokens` and `new_tokens`, or `tilecast.traffic`'s.
            max_concurrency: The client keeps at most so many requests open. Their times count from when it sends them.
            prefix_cache: Reuses the cache for prompts whose `prefix_hashes` agree.
            seed: Of the routing of tokens to experts.
            goodput: Goals in milliseconds for "ttft", "tpot" or "e2el". `request_goodput` counts those that meet all.
            routing_skew: As for `estimate`.
        """
        return self._simulate(requests, max_concurrency, prefix_cache, seed, goodput=goodput, routing_skew=routing_skew)

    def _simulate(self, *arguments: Any, **keywords: Any) -> ServingRun:
        return ServingRun(self._timer, self._metadata, *arguments, **keywords)

    def _engine(self, values: bool, prefix_cache: bool = False) -> _core.Engine:
        return _core.Engine(self._timer, values, prefix_cache)

    def __repr__(self) -> str:
        batch = self._metadata["batch"]
        return f"<tilecast.LLM of batch {batch} and max_len {self._model.max_len}: {self._executable!r}>"

    def _planned_run(self, prompt_tokens: int, new_tokens: int, routing_skew: float) -> Run:
        lengths = checked_integer("prompt_tokens", prompt_tokens, 1), checked_integer("new_tokens", new_tokens, 1)
        self._check_length(*lengths)
        self._check_batch_fits(sum(lengths) - 1)
        skew = checked_number("routing_skew", routing_skew, _MAX_ROUTING_SKEW)
        return Run(self._executable._core, self._model, self._metadata, *lengths, skew)

    def _check_batch_fits(self, tokens: int) -> None:
        sizes = self._metadata["sizes"]
        if (blocks := sizes.get("cache_blocks")) and (fit := blocks // -(-tokens // sizes["block_size"])) < sizes[
            "batch"
        ]:
            raise CapacityError(
                f"a full batch does not fit: the cache has room for {fit} sequences of this length, and not "
                f"{sizes['batch']}. Lower batch or block_size, add devices, or use simulate, which queues the others"
            )

    def _check_length(self, prompt_tokens: int, new_tokens: int) -> None:
        total, longest = prompt_tokens + new_tokens, self._metadata.get("longest")
        if longest is not None and total > longest:
            raise InputError(f"{total} tokens exceed the {longest} positions that the model has. Ask for fewer")
        self._model.check_fits(prompt_tokens, new_tokens)
        warn_past_positions(f"a sequence of {total} tokens", total, self._metadata.get("positions"))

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

    def _forced_logits(self, tokens: list[int], prompt_tokens: int) -> Logits:
        """After the first `prompt_tokens`, which are prefilled, and after each later token, which is decoded."""
        forced = [*tokens[prompt_tokens:], 0]
        prompt = _core.Prompt(tokens[:prompt_tokens], len(forced), forced)
        options = _core.GenerateOptions(ignore_eos=True, use_generation_config=False)
        rows: list[Logits] = []
        with self._own_cache():
            self._model.generate([prompt], options, lambda *made: rows.append(made[-1]), raise_if_exiting)
        return np.stack(rows)


def _sampling(
    temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
) -> tuple[float, int, float, int]:
    if temperature is None:
        temperature = 0 if top_k is None and top_p is None else 1
    return (
        checked_number("temperature", temperature),
        0 if top_k is None else checked_integer("top_k", top_k, 1),
        1 if top_p is None else checked_number("top_p", top_p, 1),
        secrets.randbits(64) if seed is None else checked_integer("seed", seed, 0, 2**64 - 1),
    )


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
