"""Real responses, kept beside the project since they belong to others."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from essessey_rx._cli.commands import FORMATS

from .helpers import ROOT

STREAMS = ROOT.parent / "shared" / "streams"


@dataclass
class Recording:
    path: Path

    @property
    def format(self):
        return self.path.parent.name

    @property
    def name(self):
        return f"{self.format}/{self.path.stem}"

    @property
    def operator(self):
        return FORMATS[self.format]()

    @property
    def expected(self):
        return json.loads(self.path.with_suffix(".expected.json").read_bytes())

    @property
    def sse(self):
        body = self.path.read_bytes()
        return body if self.path.suffix == ".sse" else b"".join(b"data: %b\n\n" % line for line in body.splitlines())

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


RECORDINGS = [Recording(path) for path in sorted(STREAMS.glob("*/*")) if path.suffix in (".sse", ".jsonl")]
needs_recordings = pytest.mark.skipif(not RECORDINGS, reason="the recordings are not in ../shared/streams")


def each_recording(test):
    cases = [pytest.param(recording, id=recording.name) for recording in RECORDINGS] or [None]
    return needs_recordings(pytest.mark.parametrize("recording", cases)(test))
