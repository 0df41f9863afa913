"""Sending by hand, as in the Go library."""

from typing import Any

from .._formats._base.dialect import Dialect
from .._model.events import (
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    check_delta,
)
from .._model.kinds import TEXT, THINKING, TOOL_RESULT, TOOL_USE
from .._util.errors import PipelineError
from .channel import Channel
from .sinks import Sink


class Publisher:
    """Sends one stream's events to a sink, in a dialect. If a subclass overrides `publish`, all go through that."""

    def __init__(self, sink: Sink, *, dialect: str | type[Dialect] = "essessey", logger: Any = None) -> None:
        overridden = type(self).publish is not Publisher.publish
        self._channel = Channel(sink, dialect, logger, self.publish if overridden else None)

    @property
    def next_index(self) -> int:
        """One past the highest block started in this message."""
        return self._channel.next_index

    async def drain(self) -> None:
        """Wait until the sink has sent what it holds."""
        await self._channel.drain()

    def publish(self, event_type: str, data: object) -> None:
        """Send any event, with `data` as JSON."""
        self._channel.publish(event_type, data)

    def send_stream_preamble(self, msg_id: str, stream_id: str, model: str) -> None:
        self.send_message_start(msg_id, stream_id, model)
        self.send_ping()

    def send_stream_epilogue(self, stop_reason: str, output_tokens: int) -> None:
        self.send_message_delta(stop_reason, output_tokens)
        self.send_message_stop()

    def send_message_start(self, msg_id: str, stream_id: str, model: str) -> None:
        self._channel.send(MessageStart(msg_id, stream_id, model))

    def send_ping(self) -> None:
        self._channel.send(Ping())

    def send_message_delta(self, stop_reason: str, output_tokens: int) -> None:
        self._channel.send(MessageDelta(stop_reason, output_tokens))

    def send_message_stop(self) -> None:
        self._channel.send(MessageStop())

    def send_error(self, message: str) -> None:
        self._channel.send(MessageError(message))

    def send_content_block_start_text(self, index: int) -> None:
        self._channel.send(ContentBlockStart(index, TEXT.name))

    def send_content_block_delta_text(self, index: int, text: str) -> None:
        self._channel.send_delta(index, TEXT.name, text)

    def send_content_block_start_thinking(self, index: int) -> None:
        self._channel.send(ContentBlockStart(index, THINKING.name))

    def send_content_block_delta_thinking(self, index: int, text: str) -> None:
        self._channel.send_delta(index, THINKING.name, text)

    def send_tool_use_start(self, index: int, tool_use_id: str, name: str) -> None:
        self._channel.send(ContentBlockStart(index, TOOL_USE.name, tool_use_id, name))

    def send_tool_input_delta(self, index: int, input_json: str) -> None:
        self._channel.send_delta(index, TOOL_USE.name, input_json)

    def send_tool_result_start(self, index: int, tool_use_id: str, is_error: bool = False) -> None:
        self._channel.send(ContentBlockStart(index, TOOL_RESULT.name, tool_use_id, is_error=is_error))

    def send_tool_result_delta(self, index: int, text: str) -> None:
        self._channel.send_delta(index, TOOL_RESULT.name, text)

    def send_content_block_stop(self, index: int) -> None:
        self._channel.send(ContentBlockStop(index))

    def send_tool_use_block(self, index: int, tool_use_id: str, name: str, input_json: str) -> None:
        check_delta(input_json)
        self.send_tool_use_start(index, tool_use_id, name)
        self.send_tool_input_delta(index, input_json)
        self.send_content_block_stop(index)

    def send_tool_result_block(self, index: int, tool_use_id: str, result_text: str, is_error: bool = False) -> None:
        check_delta(result_text)
        self.send_tool_result_start(index, tool_use_id, is_error)
        self.send_tool_result_delta(index, result_text)
        self.send_content_block_stop(index)


def channel_of(pub: Publisher) -> Channel:
    if not isinstance(pub, Publisher):
        raise PipelineError(f"A Publisher is needed here, not {type(pub).__name__}. Write Publisher(sink).")
    return pub._channel
