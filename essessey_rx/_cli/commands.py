"""`essessey-rx demo` and `essessey-rx show`."""

import sys
from typing import IO, Any

from .._formats.essessey.read_stream import reassemble
from .._model.chunks import Finish, Thinking, ToolCallDelta, ToolResult
from .._model.turn import Turn
from .._operators.message import message
from .._operators.text import text_block, thinking_block
from .._operators.tools import tool_call
from .._sending.publisher import Publisher
from .._sending.run import to_sink
from .._sending.sinks import MemorySink, MultiSink, SSESink
from .._util.errors import EssesseyError
from .input import read_events
from .terminal import print_turn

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


def show(file: IO[Any]) -> None:
    turn = reassemble(read_events(file))
    if turn == Turn():
        raise EssesseyError("The input holds no events. Pass a stream, such as the output of convert.")
    print_turn(turn)
    if turn.error is not None:
        raise EssesseyError("The stream obeys the rules, but its turn failed.")
