"""What a client may send, and the errors that it may get, in OpenAI's forms."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError

MAX_CHOICES = 128
# What Tilecast cannot do, with the values beside null that ask for nothing.
_NEVER_FOLLOWED: dict[str, tuple[object, ...]] = {
    "logprobs": (False,),
    "top_logprobs": (0,),
    "echo": (False,),
    "suffix": ("",),
    "best_of": (1,),
}
# These would change only which tokens come, and so do not matter to filler.
_NOT_SAMPLED: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "min_p": (0,),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
    "logit_bias": ({},),
    "tools": ([],),
    "functions": ([],),
    "response_format": ({"type": "text"},),
}
_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}

Count = Annotated[int, Field(ge=1, lt=2**31)]
Stop = Annotated[str, Field(max_length=256)]


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _KINDS.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class StreamOptions(BaseModel):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class Body(BaseModel):
    """`top_k` and `ignore_eos` are vLLM's additions."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    max_tokens: Count | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    ignore_eos: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    def refuse_unsupported(self, *, is_filler: bool) -> None:
        for name, idle in (_NEVER_FOLLOWED if is_filler else _NEVER_FOLLOWED | _NOT_SAMPLED).items():
            if (self.model_extra or {}).get(name) not in (None, *idle):
                raise ApiError(400, f"Tilecast does not support {name}; leave it out", "unsupported_parameter", name)


class CompletionBody(Body):
    prompt: str | list[StrictInt] | list[str] | list[list[StrictInt]]

    @property
    def prompts(self) -> list[Any]:
        is_list = isinstance(self.prompt, list) and self.prompt and not isinstance(self.prompt[0], int)
        return list(self.prompt) if is_list else [self.prompt]


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: str
    content: list[TextPart] | str | None = None

    def plain(self) -> dict[str, str]:
        text = "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        return {"role": "system" if self.role == "developer" else self.role, "content": text or ""}


class ChatBody(Body):
    messages: Annotated[list[Message], Field(min_length=1)]
    max_completion_tokens: Count | None = None


_B = TypeVar("_B", bound=Body)


def parse_body(kind: type[_B], contents: bytes) -> _B:
    try:
        return kind.model_validate_json(contents)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        # A place also holds the names of the types that were tried.
        place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part) and "str" not in str(part)[-3:])
        raise ApiError(400, f"{place or 'The body'}: {fault['msg']}", "invalid_value", place or None) from None
