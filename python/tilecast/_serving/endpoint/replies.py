"""A job's answer, as one JSON body or as a stream of server-sent events."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from tilecast import _core
from tilecast._serving.endpoint.bodies import ApiError, Body, ChatBody, StreamOptions
from tilecast._serving.endpoint.service import Choice, Job, Service, api_error

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 413: {"Connection": "close"}, 429: {"Retry-After": "1"}}


def error_response(error: ApiError) -> Response:
    return JSONResponse(error.body, error.status, _EXTRA_HEADERS.get(error.status))


class Reply(Response):
    """Does its work while it is sent, so that one place sees the client leave: in the queue, or in mid-reply."""

    def __init__(self, service: Service, body: Body, prompts: list[Any], max_tokens: int | None) -> None:
        super().__init__()
        self._service, self._request, self._prompts, self._max_tokens = service, body, prompts, max_tokens
        self._is_chat = isinstance(body, ChatBody)
        chat_kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(16)}",
            "object": chat_kind if self._is_chat else "text_completion",
            "created": int(time.time()),
            "model": service.name,
            "system_fingerprint": f"tilecast-{_core.version}{'-filler' if service.is_filler else ''}",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = asyncio.create_task(self._answer(scope, receive, send))
        leaving = asyncio.create_task(_until_gone(receive))
        try:
            await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            answering.cancel()
            leaving.cancel()
        if answering.done():
            answering.result()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._service.admitted(self._request, len(self._prompts)) as job:
                await self._service.start(job, self._request, self._prompts, self._max_tokens)
                if self._request.stream:
                    await self._stream(job, send)
                    return
                response: Response = JSONResponse(await self._whole(job))
        except Exception as error:
            response = error_response(api_error(error))
        await response(scope, receive, send)

    async def _whole(self, job: Job) -> dict[str, Any]:
        texts: list[list[str]] = [[] for _ in job.choices]
        async for choice, piece in job.pieces():
            texts[choice.index].append(piece)
        choices = [self._choice(each, "".join(texts[each.index])) for each in job.choices]
        return self._head | {"choices": choices, "usage": job.usage(), "simulated": self._simulated(job)}

    async def _stream(self, job: Job, send: Send) -> None:
        async def send_event(data: str, *, is_last: bool = False) -> None:
            await send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": not is_last})

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            async for chunk in self._chunks(job):
                await send_event(json.dumps(self._head | chunk))
        except Exception as error:
            await send_event(json.dumps(api_error(error).body))
        await send_event("[DONE]", is_last=True)

    async def _chunks(self, job: Job) -> AsyncIterator[dict[str, Any]]:
        options = self._request.stream_options or StreamOptions()
        async for choice, piece in job.pieces():
            chunk: dict[str, Any] = {"choices": [self._choice(choice, piece)]}
            if options.include_usage:
                chunk["usage"] = job.usage() if options.continuous_usage_stats else None
            if not job.places:
                chunk["simulated"] = self._simulated(job)
            yield chunk
        if options.include_usage:
            yield {"choices": [], "usage": job.usage(), "simulated": self._simulated(job)}

    def _choice(self, choice: Choice, text: str) -> dict[str, Any]:
        message = {"role": "assistant", "content": text}
        if not self._is_chat:
            content: dict[str, Any] = {"text": text}
        elif self._request.stream:
            content = {"delta": message if choice.tokens == 1 else {"content": text}}
        else:
            content = {"message": message}
        return {"index": choice.index, **content, "logprobs": None, "finish_reason": choice.finish}

    def _simulated(self, job: Job) -> dict[str, Any]:
        return job.simulated_times() | {"filler": self._service.is_filler}


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
