"""`read_request` and `write_request`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._formats._base.history import refusing_wrong_shapes
from .._formats._base.posted_body import MAX_BODY, MAX_DEPTH, Body, parse_body
from .._formats._base.posted_request import PostedRequest, posted_request_of
from .._formats.table import BODY_READERS, BODY_WRITERS
from .._model.request import ModelRequest, Settings
from .._util.errors import PipelineError, ProtocolError
from .._util.json import copy_json, with_whole_characters
from .._util.json_node import path_of
from .edit_body import apply_changes, edit_body
from .translate_body import target_for, translate_body
from .translate_history import translate_history, with_sources


def read_request(body: Body, format: str, *, max_body: int = MAX_BODY, max_depth: int = MAX_DEPTH) -> ModelRequest:
    """Read what a client of `anthropic`, `openai-chat` or `openai-responses` posts.

    A bad body raises a ProtocolError that names the place, and which EXCEPTION_HANDLERS answers in that format.
    """
    if format not in BODY_READERS:
        raise PipelineError(f"read_request() cannot read {format!r}. Choose one of: {', '.join(BODY_READERS)}.")
    with _as_fault_of_client(format):
        root = parse_body(body, format, "read_request()", max_body, max_depth)
        value = copy_json(body) if isinstance(body, Mapping) else with_whole_characters(root.value)
        posted = PostedRequest(root.with_value(value), format)
        BODY_READERS[format](posted)
        return posted.request()


def write_request(request: ModelRequest, format: str, *, strict: bool = False) -> tuple[dict[str, Any], list[str]]:
    """The body that asks a provider for a stream, and the place of each thing that it could not carry.

    To the request's own format, all that you did not change goes as it came. With `strict`, the body is only what every
    server of the format takes. Raises ProtocolError if the answer would be wrong, as without a stored conversation.
    """
    if format not in BODY_WRITERS:
        raise PipelineError(f"write_request() cannot write {format!r}. Choose one of: {', '.join(BODY_WRITERS)}.")
    _require_request(request)
    has_its_body = format == request.format == posted_request_of(request).format
    problem = (
        f"The request holds a schema, or returned reasoning, that cannot be written for {format}. "
        "Send valid JSON Schemas, and return each answer unchanged."
    )
    with _as_fault_of_client(request.format), refusing_wrong_shapes(problem):
        body, dropped = edit_body(request) if has_its_body and not strict else _translated(request, format, strict)
    apply_changes(body, {}, copy_json(BODY_WRITERS[format].STREAMING))
    return body, list(dict.fromkeys(dropped))


def _translated(request: ModelRequest, format: str, strict: bool) -> tuple[dict[str, Any], list[str]]:
    posted, target = posted_request_of(request), target_for(request, format, strict=strict)
    items = with_sources(request)
    stored = [node for node in posted.not_portable if request.extra.get(str(node.key))]
    for node in stored + [node for _, source in items if source for node in source.not_portable]:
        raise node.error("stands for something that only its own provider holds", "Send the whole conversation.")
    body = translate_body(request, translate_history(items, target, is_whole=True), target)
    if target.is_own:
        apply_changes(body, {}, request.extra)
    else:
        target.dropped += map(path_of, posted.places_in(request.extra))
    return body, target.dropped


def _require_request(request: ModelRequest) -> None:
    if not isinstance(request, ModelRequest):
        raise PipelineError(f"This takes a ModelRequest, not {type(request).__name__}. Get one from read_request().")
    if unknown := request.settings.keys() - Settings.__annotations__.keys():
        known = ", ".join(Settings.__annotations__)
        raise PipelineError(f"There is no setting {min(unknown)!r}. Put it in `extra`, or choose from: {known}.")
    if not all(isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in request.tools):
        raise PipelineError("Each of a request's tools must be a dict of name, description and parameters.")


@contextmanager
def _as_fault_of_client(format: str) -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        error.client_format = format
        raise
