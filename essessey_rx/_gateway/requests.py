"""`read_request` and `write_request`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._formats._base.posted_body import MAX_BODY, MAX_DEPTH, Body, parse_body
from .._formats._base.posted_request import PostedRequest, posted_request_of
from .._formats.table import BODY_READERS, BODY_WRITERS
from .._model.request import ModelRequest, Settings
from .._util.errors import EssesseyError, PipelineError, ProtocolError
from .._util.json import copy_json
from .edits import Edits, apply_changes
from .translation import Translation, with_sources


def read_request(body: Body, format: str, *, max_body: int = MAX_BODY, max_depth: int = MAX_DEPTH) -> ModelRequest:
    """Read what a client of `anthropic`, `openai-chat` or `openai-responses` posts.

    A bad body raises a ProtocolError that names the place, and which EXCEPTION_HANDLERS answers in that format.
    """
    if format not in BODY_READERS:
        raise PipelineError(f"read_request() cannot read {format!r}. Choose one of: {', '.join(BODY_READERS)}.")
    with _as_fault_of_client(format):
        root = parse_body(body, format, "read_request()", max_body, max_depth)
        posted = PostedRequest(root.with_value(copy_json(body)) if isinstance(body, Mapping) else root, format)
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
    is_own = format == request.format and not strict
    with _as_fault_of_client(request.format):
        try:
            body, dropped = (
                _edited(request)
                if is_own and posted_request_of(request).format == format
                else _translated(request, format, strict)
            )
        except EssesseyError:
            raise
        except (TypeError, LookupError, AttributeError, ValueError, RecursionError) as error:
            raise ProtocolError(
                f"The request holds a schema, or returned reasoning, that cannot be written for {format}. "
                "Send valid JSON Schemas, and return each answer unchanged."
            ) from error
    apply_changes(body, {}, copy_json(BODY_WRITERS[format].STREAMING))
    return body, list(dict.fromkeys(dropped))


def _edited(request: ModelRequest) -> tuple[dict[str, Any], list[str]]:
    edits = Edits(request)
    return edits.body(), edits.dropped


def _translated(request: ModelRequest, format: str, strict: bool) -> tuple[dict[str, Any], list[str]]:
    for node in posted_request_of(request).not_portable:
        if node.parent is not posted_request_of(request).body or request.extra.get(str(node.key)):
            raise node.error("stands for something that only its own provider holds", "Send the whole conversation.")
    translation = Translation(request, format, strict=strict)
    body = translation.body(translation.messages(with_sources(request)))
    if format == request.format and not strict:
        apply_changes(body, {}, request.extra)
    else:
        translation.name_extra()
    return body, translation.dropped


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
