"""What each command does."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from .._engine.pipeline import from_chunks
from .._formats._base.fields import parse_event
from .._formats._base.provider_errors import find_error
from .._formats._base.provider_stage import detect_reader
from .._formats.essessey.read_stream import reassemble
from .._formats.table import PROVIDERS
from .._model.chunks import Finish, Thinking, ToolCallDelta, ToolResult
from .._model.events import Event
from .._model.turn import Turn
from .._operators.message import message
from .._operators.text import text_block, thinking_block
from .._operators.think_tags import think_tags
from .._operators.tools import blocks, tool_call
from .._sending.publisher import Publisher
from .._sending.run import to_sink
from .._sending.sinks import MemorySink, MultiSink, SSESink
from .._util.errors import EssesseyError, ProviderError
from .input import read_events
from .terminal import print_turn

_MAX_EVENTS_TO_DETECT = 100

_DEMO_CHUNKS = [
    Thinking("Two cities, "),
    Thinking("so two look-ups."),
    "Checking both ",
    "forecasts.",
    ToolCallDelta(0, '{"city":', id="call_1", name="get_weather"),
    ToolCallDelta(1, '{"city":', id="call_2", name="get_weather"),
    ToolCallDelta(0, '"Paris"}'),
    ToolCallDelta(1, '"Oslo"}'),
    ToolResult("call_2", "4 C, sleet"),
    ToolResult("call_1", "18 C, sunny"),
    "Pack for both: sun in Paris, sleet in Oslo.",
    Finish(output_tokens=42),
]


def demo() -> None:
    memory = MemorySink()
    pub = Publisher(MultiSink(SSESink(sys.stdout.buffer), memory))
    _DEMO_CHUNKS | thinking_block() | text_block() | tool_call() | message("msg_demo", model="script") | to_sink(pub)
    print_turn(reassemble(memory.events))


def convert(file: IO[Any], format: str | None, dialect: str, with_think_tags: bool, rich: bool) -> None:
    chunks = from_chunks(_read_chunks(read_events(file), format, rich))
    if with_think_tags:
        chunks |= think_tags()
    chunks | blocks() | message(rich=rich) | to_sink(Publisher(SSESink(sys.stdout.buffer), dialect=dialect))


def show(file: IO[Any]) -> None:
    turn = reassemble(read_events(file))
    if turn == Turn():
        raise EssesseyError("The input holds no events. Pass a stream, such as the output of convert.")
    print_turn(turn)
    if turn.error is not None:
        raise EssesseyError("The stream obeys the rules, but its turn failed.")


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
