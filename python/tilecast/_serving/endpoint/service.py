"""Admits requests, and turns the engine's tokens into their choices. All of it runs on the event loop."""

import asyncio
import secrets
import time
import warnings
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilecast import _core
from tilecast._errors import Error, InputError, explained
from tilecast._serving.endpoint.bodies import MAX_CHOICES, ApiError, Body
from tilecast._serving.endpoint.driver import Driver, Made, Order
from tilecast._serving.endpoint.metrics import Metrics
from tilecast._serving.endpoint.texts import ReplyText, Texts

_FILLER_TOKENS = 128  # where no limit is given, since filler has no end of its own
_MS_PER_S = 1000


@dataclass(eq=False)
class Choice:
    index: int
    order: Order
    text: ReplyText
    tokens: int = 0
    first_s: float = 0
    last_s: float = 0
    finish: str | None = None

    @property
    def tpot_s(self) -> float | None:
        return (self.last_s - self.first_s) / (self.tokens - 1) if self.tokens > 1 else None


class Job:
    """The choices of one request."""

    def __init__(self, driver: Driver, metrics: Metrics) -> None:
        self.choices: list[Choice] = []
        self.prompt_tokens = 0
        self.places = 0  # how many choices it has, or will once its prompts are read
        self._driver, self._metrics = driver, metrics
        self._events: asyncio.Queue[tuple[int, Made | Exception | None]] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._early: list[tuple[int, Made]] = []

    def tell(self, index: int, event: Made | Exception | None) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._events.put_nowait, (index, event))

    async def start(self) -> None:
        """Returns once the engine has taken each choice, so that a refusal still gets its status."""
        for choice in self.choices:
            self._driver.add(choice.order)
        untaken = len(self.choices)
        while untaken:
            index, made = await self._next_event()
            if made is None:
                untaken -= 1
            else:
                self._early.append((index, made))

    async def pieces(self) -> AsyncIterator[tuple[Choice, str]]:
        """One for each token, until each choice has ended."""
        while self.places:
            index, made = self._early.pop(0) if self._early else await self._next_event()
            if made is not None and (choice := self.choices[index]).finish is None:
                yield choice, self._take(choice, made)

    def end(self, reason: str = "abort") -> None:
        """Frees the blocks of what still runs."""
        for choice in self.choices:
            if choice.finish is None:
                self._finish(choice, reason)
        self.places = 0

    def usage(self) -> dict[str, int]:
        new = sum(choice.tokens for choice in self.choices)
        return {"prompt_tokens": self.prompt_tokens, "completion_tokens": new, "total_tokens": self.prompt_tokens + new}

    def simulated_times(self) -> dict[str, float | None]:
        """Of the choice that ended last."""
        last = max(self.choices, key=lambda choice: choice.last_s)
        times_s = {"ttft_ms": last.first_s, "tpot_ms": last.tpot_s, "e2el_ms": last.last_s}
        return {name: None if time_s is None else time_s * _MS_PER_S for name, time_s in times_s.items()}

    async def _next_event(self) -> tuple[int, Made | None]:
        index, event = await self._events.get()
        if not isinstance(event, Exception):
            return index, event
        self.end("abort" if isinstance(event, ApiError) else "error")
        raise api_error(event)

    def _take(self, choice: Choice, made: Made) -> str:
        metrics = self._metrics
        if choice.tokens:
            metrics.itl.observe(made.since_arrival_s - choice.last_s)
        else:
            choice.first_s = made.since_arrival_s
            metrics.ttft.observe(choice.first_s)
            metrics.prompt_tokens.inc(len(choice.order.prompt))
        choice.tokens, choice.last_s = choice.tokens + 1, made.since_arrival_s
        metrics.generation_tokens.inc()
        piece = choice.text.add(made.token, is_last=made.finish is not None)
        if reason := "stop" if choice.text.is_stopped else made.finish:
            self._finish(choice, reason)
            metrics.e2el.observe(choice.last_s)
            metrics.request_prompt.observe(len(choice.order.prompt))
            metrics.request_new.observe(choice.tokens)
            if choice.tpot_s is not None:
                metrics.tpot.observe(choice.tpot_s)
        return piece

    def _finish(self, choice: Choice, reason: str) -> None:
        choice.finish = reason
        self.places -= 1
        self._driver.cancel(choice.order)
        self._metrics.ended[reason].inc()


def api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, InputError):
        return ApiError(400, str(error), "invalid_value")
    message = str(error) if isinstance(error, Error) else explained(error)
    warnings.warn(f"a request failed: {message}", stacklevel=1)
    return ApiError(500, message)


class Service:
    def __init__(self, name: str, driver: Driver, texts: Texts, max_len: int, most_open: int) -> None:
        self.name, self.is_filler = name, texts.is_filler
        self.max_len = max_len
        self.metrics = Metrics(name, driver)
        self._driver, self._texts, self._most_open = driver, texts, most_open
        self._jobs: set[Job] = set()
        self._tokenising = ThreadPoolExecutor(1, "tilecast-tokeniser")  # a long prompt must not hold up the streams

    @contextmanager
    def admitted(self, body: Body, prompts: int) -> Iterator[Job]:
        """However the block ends, the job's blocks and its place in the queue are freed."""
        count, most = prompts * (body.n or 1), min(MAX_CHOICES, self._most_open)
        if count > most:
            raise ApiError(400, f"The request asks for {count} choices, and the limit is {most}", "invalid_value", "n")
        if sum(job.places for job in self._jobs) + count > self._most_open:
            raise ApiError(429, "The queue is full. Try again later, or serve with a larger --max-queue", "queue_full")
        job = Job(self._driver, self.metrics)
        job.places = count
        self._jobs.add(job)
        try:
            yield job
        finally:
            job.end()
            self._jobs.discard(job)

    async def start(self, job: Job, body: Body, prompts: list[Any], max_tokens: int | None) -> None:
        received_at = time.monotonic()
        seed = secrets.randbits(64) if body.seed is None else body.seed
        for prompt in prompts:
            tokens = await asyncio.wrap_future(self._tokenising.submit(self._texts.tokens, prompt))
            count = self._new_tokens(len(tokens), max_tokens)
            job.prompt_tokens += len(tokens)
            for copy in range(body.n or 1):
                index = len(job.choices)
                order = Order(tokens, count, _options(body, seed + copy), received_at, partial(job.tell, index))
                job.choices.append(Choice(index, order, ReplyText(self._texts, tokens, body.stops)))
        await job.start()

    def end_all(self) -> None:
        for job in self._jobs:
            job.tell(0, ApiError(503, "The server is shutting down", "shutting_down"))

    def _new_tokens(self, prompt_tokens: int, asked: int | None) -> int:
        room = self.max_len - prompt_tokens
        if (asked or 1) > room:
            raise ApiError(
                400,
                f"This model's maximum context length is {self.max_len} tokens, but the prompt has {prompt_tokens} and "
                f"the reply needs {asked or 1}. Ask for fewer, or serve with a larger --max-len",
                "context_length_exceeded",
            )
        return asked or (min(room, _FILLER_TOKENS) if self.is_filler else room)


def _options(body: Body, seed: int) -> _core.GenerateOptions:
    temperature, top_p = (1 if value is None else value for value in (body.temperature, body.top_p))
    return _core.GenerateOptions(temperature, max(body.top_k or 0, 0), top_p, seed % 2**64, bool(body.ignore_eos))
