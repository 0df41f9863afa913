"""Real responses, kept beside the project since they belong to others."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from essessey_rx import ProviderError, decode_sse
from essessey_rx._framing.aws_event_stream import EventStreamParser

from .helpers import PROVIDER_OPERATORS, ROOT

STREAMS = ROOT.parent / "shared" / "streams"


@dataclass
class Recording:
    path: Path

    @property
    def format(self):
        """It is the name of its folder, or else the start of its own."""
        folder = self.path.parent.name
        return folder if folder in PROVIDER_OPERATORS else re.sub(r"(-calls)?-\d+$", "", self.path.stem)

    @property
    def name(self):
        return f"{self.format}/{self.path.stem}"

    @property
    def operator(self):
        return PROVIDER_OPERATORS[self.format]()

    @property
    def reader(self):
        """The operators that read its `body`."""
        return self.operator if self.format in ("bedrock", "ollama") else decode_sse() | self.operator

    @property
    def expected(self):
        return json.loads(self.path.with_suffix(".expected.json").read_bytes())

    @property
    def raises(self):
        return ProviderError if "error" in self.expected else None

    @property
    def sse(self):
        body = self.path.read_bytes()
        return body if self.path.suffix == ".sse" else b"".join(b"data: %b\n\n" % line for line in body.splitlines())

    @property
    def body(self):
        """As the provider's server sends it."""
        if self.format == "bedrock":
            return self.path.with_suffix(".eventstream").read_bytes()
        return self.path.read_bytes() if self.format == "ollama" else self.sse

    @property
    def frames(self):
        return frames_in(self.body, self.format)

    @property
    def items(self):
        """As dicts."""
        if self.format == "bedrock":
            return [*map(json.loads, EventStreamParser(len(self.body), "").feed(self.body))]
        return [json.loads(event.data) for event in self.body | decode_sse() if event.data.startswith(b"{")]

    def check_content(self, text, thinking, calls):
        """`calls` holds each call's id, name, and input: parsed, or as text."""
        expected = self.expected
        assert (text, thinking) == (expected["text"], expected["thinking"])
        cut = {call["position"]: call["arguments"] for call in expected.get("incomplete_tool_calls", [])}
        for position, ((id, name, input), want) in enumerate(zip(calls, expected["tool_calls"], strict=True)):
            assert id and (id, name) == (want["id"] or id, want["name"])
            if position not in cut:
                assert (json.loads(input) if isinstance(input, str) else input) == want["input"]
            elif isinstance(input, str):
                assert input == cut[position]

    def check(self, turn):
        self.check_content(turn.text, turn.thinking, [(c.id, c.name, c.arguments) for c in turn.tool_calls])
        assert ("error" if turn.error else turn.stop_reason) == self.expected["stop_reason"]
        if not turn.error:
            assert turn.output_tokens == (self.expected["output_tokens"] or 0)


def frames_in(body, format):
    """A body, cut as its server flushes it."""
    if format == "ollama":
        return body.splitlines(keepends=True)
    if format != "bedrock":
        return re.findall(rb".+?(?:\r?\n\r?\n|\Z)", body, re.DOTALL)
    frames = []
    while body:
        size = int.from_bytes(body[:4])
        frames.append(body[:size])
        body = body[size:]
    return frames


def _recordings_in(folder):
    return [Recording(path) for path in sorted(folder.glob("*/*")) if path.suffix in (".sse", ".jsonl")]


RECORDINGS = _recordings_in(STREAMS)
# Bedrock's, Ollama's, and those of Gemini's Interactions API.
MORE_RECORDINGS = _recordings_in(STREAMS.with_name("more-streams"))
LONG_RECORDINGS = [Recording(path) for path in sorted(STREAMS.with_name("long-streams").glob("*-[0-9].*"))]
needs_recordings = pytest.mark.skipif(
    not (RECORDINGS and MORE_RECORDINGS and LONG_RECORDINGS), reason="the recordings are not in ../shared"
)


def long_recordings(start):
    return [each for each in LONG_RECORDINGS if each.path.name.startswith(start)]


def each_of(recordings, *formats):
    cases = [pytest.param(each, id=each.name) for each in recordings if not formats or each.format in formats]
    return lambda test: needs_recordings(pytest.mark.parametrize("recording", cases or [None])(test))


each_recording = each_of(RECORDINGS)
each_in_any_format = each_of(RECORDINGS + MORE_RECORDINGS)


def _replies_in(folder):
    """Each recorded request's format, status and reply, if that was not streamed."""
    for path in sorted(folder.glob("*.jsonl")):
        for number, line in enumerate(map(json.loads, path.read_bytes().splitlines()), 1):
            if line["reply"] is not None:
                yield pytest.param(path.stem, line["status"], line["reply"], id=f"{path.stem}:{number}")


def each_reply(*, ok):
    cases = [case for case in _replies_in(STREAMS.with_name("requests")) if (case.values[1] == 200) == ok]
    needs_replies = pytest.mark.skipif(not cases, reason="the recordings are not in ../shared/requests")
    return lambda test: needs_replies(
        pytest.mark.parametrize(("format", "status", "reply"), cases or [[None] * 3])(test)
    )
