"""`essessey-rx convert`: a response as a client would get it, or a request as a provider would."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from .._engine.pipeline import from_chunks
from .._formats._base.fields import Fields, as_plain, parse_event
from .._formats._base.provider_errors import find_error
from .._formats._base.provider_stage import detect_reader
from .._formats.table import BODY_READERS, BODY_WRITERS, DIALECTS, PROVIDERS, REPLY_DIALECTS
from .._gateway.replies import write_reply
from .._gateway.requests import read_request, write_request
from .._model.events import Event
from .._model.request import ModelRequest
from .._operators.message import message, relaying_message
from .._operators.think_tags import think_tags
from .._operators.tools import blocks
from .._sending.publisher import Publisher
from .._sending.run import to_sink, to_turn
from .._sending.sinks import SSESink
from .._util.errors import EssesseyError, ProviderError
from .._util.json import loads
from .input import read_events

_MAX_EVENTS_TO_DETECT = 100
# As they are in a body's JSON. A body with none of them means the same in both formats that have `messages`.
_ANTHROPICS_WORDS = ('"input_schema": {', '"tool_use_id": "', '"source": {', '"signature": "', '"budget_tokens": ')
_ANTHROPICS_FIELDS = {"system", "stop_sequences", "output_config", "container"}
_CHATS_WORDS = ('"function": {', '"role": "tool"', '"reasoning_details": [', '"image_url": {')


class Options(NamedTuple):
    format: str | None
    dialect: str
    think_tags: bool
    rich: bool
    whole: bool
    strict: bool


def convert(file: IO[Any], options: Options) -> None:
    events = read_events(file)
    first = [*islice(events, 1)]
    is_for_request = options.strict or options.dialect not in DIALECTS
    if first and _is_request(first[0], options.format, is_for_request):
        for event in chain(first, events):
            _convert_request(event.data, options)
    else:
        _convert_response(chain(first, events), options)


def _is_request(event: Event, format: str | None, is_for_request: bool) -> bool:
    try:
        body = loads(event.data)
    except ValueError:  # reading it as a request says what is wrong with its JSON
        return is_for_request or (b'"model"' in event.data and b'"messages"' in event.data)
    if not (isinstance(body, dict) and body.keys() & {"messages", "input"}) or detect_reader(body):
        return False
    return format in BODY_READERS or (format is None and (is_for_request or "model" in body))


def _convert_request(body: bytes, options: Options) -> None:
    if options.dialect not in BODY_WRITERS or options.whole or options.think_tags or options.rich:
        raise EssesseyError(
            f"The input is a request. Give --to one of {', '.join(BODY_WRITERS)}, and no flag but --strict."
        )
    request = read_request(body, options.format or _format_of_request(body))
    written, dropped = write_request(request, options.dialect, strict=options.strict)
    _print_json(written)
    if dropped:
        print("essessey-rx: dropped", ", ".join(dropped), file=sys.stderr)


def _format_of_request(data: bytes) -> str:
    with suppress(ValueError):
        body: Fields = loads(data)
        if isinstance(body, dict) and "messages" not in body:
            return "openai-responses"
        text = json.dumps(body)
        is_anthropics = any(word in text for word in _ANTHROPICS_WORDS) or any(
            key in body for key in _ANTHROPICS_FIELDS
        )
        if is_anthropics and not any(word in text for word in _CHATS_WORDS):
            return "anthropic"
    return "openai-chat"


def _convert_response(events: Iterator[Event], options: Options) -> None:
    choices = REPLY_DIALECTS if options.whole else DIALECTS
    if options.dialect not in choices or options.strict:
        raise EssesseyError(f"The input is no request. Give --to one of {', '.join(choices)}, and leave out --strict.")
    chunks = from_chunks(_read_chunks(events, options.format, options.rich or options.whole))
    if options.think_tags:
        chunks |= think_tags()
    if options.whole:
        turn = (chunks | blocks() | relaying_message("", None) | to_turn()).result()
        _print_json(write_reply(turn, ModelRequest(format=options.dialect)))
    else:
        (
            chunks
            | blocks()
            | message(rich=options.rich)
            | to_sink(Publisher(SSESink(sys.stdout.buffer), dialect=options.dialect))
        )


def _print_json(value: object) -> None:
    """In ASCII, so that no text in it can control a terminal. boto3's bytes become base64, as they are on the wire."""
    print(json.dumps(as_plain(value), indent=2), flush=True)


def _read_chunks(events: Iterator[Event], format: str | None, rich: bool) -> Iterator[Any]:
    consumed: list[Event] = []
    operator = PROVIDERS[format or _detect_format(events, consumed)].operator(rich=rich)
    yield from chain(consumed, events) | operator


def _detect_format(events: Iterator[Event], consumed: list[Event]) -> str:
    """The events that it had to read are added to `consumed`."""
    for event in islice(events, _MAX_EVENTS_TO_DETECT):
        consumed.append(event)
        for item in filter(None, parse_event(event, len(consumed))):
            if reader := detect_reader(item):
                return reader.name
            if error := find_error(item):
                raise error
    raise ProviderError(f"The input is in none of the formats {', '.join(PROVIDERS)}. Pass a provider's response.")
