"""Runs the endpoint on uvicorn until a signal ends it."""

import asyncio
import itertools
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import uvicorn

from tilecast import _core
from tilecast._errors import InputError
from tilecast._llm.model import LLM
from tilecast._llm.text import Tokenizer
from tilecast._serving.endpoint.driver import Driver
from tilecast._serving.endpoint.routes import make_app
from tilecast._serving.endpoint.service import Service
from tilecast._serving.endpoint.texts import Texts

_GRACE_S = 2  # for open requests to end in, after a signal
_SHORT_PROMPT, _LONG_PROMPT = 256, 8192


@dataclass(frozen=True)
class Settings:
    name: str
    is_filler: bool
    prefix_cache: bool
    api_key: str | None
    max_queue: int
    max_body_bytes: int


def bound_socket(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that clients are refused rather than kept waiting while the model compiles."""
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener is not None:
            listener.close()
        raise InputError(f"cannot listen on {host!r}, port {port} ({error}); choose another --host or --port") from None
    return listener


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._service, self._on_ready = service, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_GRACE_S, self._service.end_all)
        await super().shutdown(sockets)


def _new_engine(llm: LLM, settings: Settings) -> _core.Engine:
    engine = llm._engine(not settings.is_filler, settings.prefix_cache)
    if settings.is_filler:
        _rehearse(engine, llm._metadata["batch"], llm._model.max_len)
    return engine


def _rehearse(engine: _core.Engine, batch: int, max_len: int) -> None:
    """Has the engine time a spread of steps, which would make tokens late if it met them first while serving."""
    serial = itertools.count()
    for sequences, length in itertools.product(_spread(1, batch), _spread(_SHORT_PROMPT, min(max_len, _LONG_PROMPT))):
        room = max_len - length // 2
        # Each has a prefix of its own, and lasts until the last has been prefilled.
        prompts = ([next(serial)] * (length // 2) for _ in range(sequences))
        ids = [engine.add(prompt, room, _core.GenerateOptions(), engine.now_s) for prompt in prompts]
        waiting = set(ids)
        while waiting and engine.next_s is not None:
            waiting -= {id_ for id_, *_ in engine.step()}
        for id_ in ids:
            engine.cancel(id_)


def _spread(least: int, most: int) -> list[int]:
    return [*itertools.takewhile(lambda each: each < most, (least * 4**power for power in itertools.count())), most]


def serve(
    llm: LLM, tokenizer: Tokenizer, settings: Settings, listener: socket.socket, on_ready: Callable[[], None]
) -> None:
    model, batch, is_filler = llm._model, llm._metadata["batch"], settings.is_filler
    texts = Texts(tokenizer, model.vocabulary, is_filler)
    if tokenizer.has_vocabulary:
        tokenizer.encode("")  # loads it now, and not during a request
    new_engine = partial(_new_engine, llm, settings)
    with closing(Driver(new_engine, is_paced=is_filler)) as driver:
        service = Service(settings.name, driver, texts, model.max_len, batch + settings.max_queue)
        app = make_app(service, [llm._metadata.get("name", "")], settings.api_key, settings.max_body_bytes)
        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2 * _GRACE_S
        )
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again when it has shut down
            signal.signal(number, lambda *_: None)
        _Server(config, service, on_ready).run([listener])
