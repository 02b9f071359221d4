"""The paths that the endpoint answers, and what guards them."""

import secrets
import time
from collections.abc import Collection
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tilecast._serving.endpoint.bodies import ApiError, Body, ChatBody, CompletionBody, parse_body
from tilecast._serving.endpoint.replies import Reply, error_response
from tilecast._serving.endpoint.service import Service

_B = TypeVar("_B", bound=Body)
_COMPLETION_TOKENS = 16  # OpenAI's default


class _Routes:
    def __init__(self, service: Service, aliases: Collection[str], api_key: str | None, max_body_bytes: int) -> None:
        self._service, self._names = service, {service.name, *aliases}
        self._api_key, self._max_body_bytes = api_key, max_body_bytes
        self._card = {
            "id": service.name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "tilecast",
            "max_model_len": service.max_len,
        }

    async def check_key(self, request: Request) -> None:
        if self._api_key is None:
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(key.encode("latin-1"), self._api_key.encode()):
            raise ApiError(401, "The API key is missing or wrong; send Authorization: Bearer KEY", "invalid_api_key")

    async def chat(self, request: Request) -> Response:
        body = await self._read(ChatBody, request)
        messages = [message.plain() for message in body.messages]
        return Reply(self._service, body, [messages], body.max_completion_tokens or body.max_tokens)

    async def complete(self, request: Request) -> Response:
        body = await self._read(CompletionBody, request)
        return Reply(self._service, body, body.prompts, body.max_tokens or _COMPLETION_TOKENS)

    async def models(self) -> dict[str, Any]:
        return {"object": "list", "data": [self._card]}

    async def model(self, name: str) -> dict[str, Any]:
        self._check_name(name)
        return self._card

    async def health(self) -> dict[str, str]:
        return {"status": "ok"}

    async def metrics(self) -> Response:
        return Response(generate_latest(self._service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def _check_name(self, name: str) -> None:
        if name not in self._names:
            message = f"The model {name[:200]!r} does not exist here; ask for {self._service.name!r}"
            raise ApiError(404, message, "model_not_found", "model")

    async def _read(self, kind: type[_B], request: Request) -> _B:
        limit, contents = self._max_body_bytes, bytearray()
        too_large = ApiError(413, f"The body is over the limit of {limit} bytes (--max-body-bytes)", "body_too_large")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        try:
            async for piece in request.stream():
                contents += piece
                if len(contents) > limit:
                    raise too_large
        except ClientDisconnect:
            raise ApiError(400, "The body was cut short") from None
        body = parse_body(kind, bytes(contents))
        if body.model:
            self._check_name(body.model)
        body.refuse_unsupported(is_filler=self._service.is_filler)
        return body


async def _refused(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}. Try POST /v1/chat/completions, or GET /v1/models")
    return error_response(error if isinstance(error, ApiError) else ApiError(500, "Tilecast failed"))


def make_app(service: Service, aliases: Collection[str], api_key: str | None, max_body_bytes: int) -> FastAPI:
    """As in vLLM, the key guards what is under /v1."""
    routes = _Routes(service, aliases, api_key, max_body_bytes)
    guarded = APIRouter(prefix="/v1", dependencies=[Depends(routes.check_key)])
    guarded.post("/chat/completions")(routes.chat)
    guarded.post("/completions")(routes.complete)
    guarded.get("/models")(routes.models)
    guarded.get("/models/{name:path}")(routes.model)
    app = FastAPI(openapi_url=None, exception_handlers=dict.fromkeys((ApiError, HTTPException, Exception), _refused))
    app.include_router(guarded)
    app.get("/health")(routes.health)
    app.get("/metrics")(routes.metrics)
    return app
