"""A request to a model, in the terms that all APIs share."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from .conversation import User
from .turn import Turn

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Settings(TypedDict, total=False):
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    seed: int
    frequency_penalty: float
    presence_penalty: float
    stop: list[str]
    reasoning_effort: str  # one of EFFORTS
    reasoning_budget: int  # tokens
    show_reasoning: bool
    output_schema: dict[str, Any]  # an empty one asks for any JSON object
    output_name: str
    output_strict: bool
    parallel_tool_calls: bool


class SystemMessage(User):
    """Instructions in mid-conversation. They stay in their place, since moving them would defeat the prompt cache."""

    __slots__ = ()


@dataclass(slots=True, kw_only=True)
class ModelRequest:
    """What a client asks of a model. Change it in place or with `dataclasses.replace`, or build one by hand.

    A tool is a dict of `name`, `description` and `parameters`. One that only its own format has is `name` and `native`.
    `tool_choice` is "auto", "none", "required", {"name": ...}, or {"mode": "auto" or "required", "names": [...]}.
    `extra` holds the fields that only `format` has.
    """

    format: str = ""
    model: str = ""
    system: str = ""
    history: list[User | Turn] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    tool_choice: str | dict[str, Any] | None = None
    stream: bool = False
    settings: Settings = field(default_factory=Settings)
    extra: dict[str, Any] = field(default_factory=dict)
    _origin: object = field(default=None, repr=False, compare=False)


def attach_origin(request: ModelRequest, origin: object) -> ModelRequest:
    request._origin = origin
    return request


def attached_origin(request: ModelRequest) -> object:
    return request._origin
