"""A real SDK reads a recording that is cut at each frame in turn, inside `tool_rounds`. Real clients read it on."""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import product

import openai
import pytest
from fastapi import FastAPI

from essessey_rx import *
from essessey_rx.aio import recover, tool_rounds
from essessey_rx.chat import User, to_messages
from essessey_rx.web import SSEResponse
from tests.aio.sdks import Answer, asking, failing_provider, said
from tests.chat.answers import WHOLE
from tests.chat.raw import issued_in
from tests.chat.rules import RULES
from tests.formats.dialects.test_clients import CLIENTS, KEEP_ALL, ending, read
from tests.recordings import MORE_RECORDINGS, RECORDINGS, needs_recordings
from tests.servers import serving

pytestmark = [needs_recordings, pytest.mark.filterwarnings("ignore::UserWarning:pydantic")]
NAMES = [
    "anthropic/thinking-tool",
    "anthropic/parallel-tools-empty-input",
    "openai-chat/openai-parallel-tools",
    "openai-responses/chatgpt-parallel-tools",
    "gemini/parallel-calls-signature",
    "gemini-interactions/same-tool-twice",
    "bedrock/text-parallel-tools",
]
LAST_WORDS = "All done."


@dataclass
class Case:
    """A turn of two rounds. The first is the recording, and the second breaks off too, once its tools have run."""

    recording: object
    cut: int
    is_rich: bool
    ran: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    events: list = field(default_factory=list)
    turn: Turn | None = None

    def __repr__(self):
        return f"{self.recording.name} after {self.cut} frames"

    async def play(self, provider, request):
        format, expected = self.recording.format, self.recording.expected
        calls = [
            ("call", f"again{n}", each["name"], json.dumps(each["input"]))
            for n, each in enumerate(expected["tool_calls"])
        ]

        def answer(history, *parts, **ending):
            self.requests.append(messages := to_messages(history, format))
            frames = ending.pop("frames", None)
            return request(
                provider.model(Answer(said(format, *parts) if frames is None else frames, **ending)), messages
            )

        def ask(rounds):
            history = [User("Hi"), *rounds]
            whole = LAST_WORDS if rounds else expected["text"]

            def again(turn, _):
                rest = whole.removeprefix(turn.text.rstrip())  # as a model goes on from a prefill
                return answer([*history, turn], *[("text", rest)] * bool(rest), *([] if rounds else calls))

            frames = first_words(format) if rounds else self.recording.frames[: self.cut]
            return answer(history, frames=frames, ending="dropped") | recover(again)

        tools = {each["name"]: self.tool(each["name"]) for each in expected["tool_calls"]}
        self.events = [event async for event in tool_rounds(ask, tools) | blocks() | message(rich=self.is_rich)]
        self.turn = await (self.events | to_turn())
        return self

    def tool(self, name):
        async def run(**input):
            self.ran.append([name, input])
            return "ok"

        return run


def first_words(format):
    """Some formats send a text in two halves, so the cut comes after "All " or after "Al"."""
    frames = said(format, ("text", "All "), ("text", "never sent"))
    return frames[: 1 + next(position for position, frame in enumerate(frames) if b'"Al' in frame)]


async def play_all(provider):
    cases = []
    for recording in (each for each in RECORDINGS + MORE_RECORDINGS if each.name in NAMES):
        async with asking(recording.format, provider.url) as request:
            for cut, is_rich in product(range(len(recording.frames)), {True, recording.format != "openai-chat"}):
                cases.append(await Case(recording, cut, is_rich).play(provider, request))
    return cases


@pytest.fixture(scope="module")
def cases():
    with failing_provider() as provider:
        return asyncio.run(play_all(provider))


@pytest.fixture(scope="module")
def urls(cases):
    app = FastAPI()

    @app.post("/{number}/{dialect}{_:path}")
    async def chat(number: int, dialect: str):
        return SSEResponse(from_chunks(cases[number].events), dialect=dialect)

    with serving(app) as url:
        yield [f"{url}/{number}" for number in range(len(cases))]


def test_no_text_is_doubled_and_no_tool_runs_twice(cases):
    assert {case.recording.name for case in cases} == set(NAMES)
    for case in cases:
        expected, turn = case.recording.expected, case.turn
        wanted = [[call["name"], call["input"]] for call in expected["tool_calls"]]
        assert (turn.text.endswith(LAST_WORDS), turn.stop_reason, turn.error) == (True, "end_turn", None), case
        text, was_continued = turn.text.removesuffix(LAST_WORDS), len(case.requests) == 4
        assert text == expected["text"] if was_continued else expected["text"].startswith(text), case
        assert case.ran and case.ran == wanted[: len(case.ran)], case


def test_each_request_is_one_that_its_provider_takes(cases):
    issued = issued_in(WHOLE)
    for case in (case for case in cases if case.recording.format in RULES):
        for messages in case.requests:
            assert [
                name for name, holds in RULES[case.recording.format].items() if not holds(messages, issued)
            ] == [], case


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_reads_one_valid_message(client, cases, urls):
    for case, got in zip(cases, read(client, *urls), strict=True):
        if client == "@ai-sdk/anthropic" and not case.is_rich:  # it refuses any plain stream that has a tool's result
            continue
        assert got.get("error") is None, case
        assert (got["text"], got["thinking"]) == (case.turn.text, case.turn.thinking), case
        assert got["ending"] == ending(client, "end_turn"), case
        if client in KEEP_ALL:
            assert (got["results"].count("ok"), got.get("pending") or []) == (len(case.ran), []), case
        elif case.is_rich:
            assert got["calls"] == [], case


def test_the_responses_sdk_does_too(cases, urls):
    with openai.OpenAI(api_key="none") as sdk:
        for case, url in zip(cases, urls, strict=True):
            with sdk.with_options(base_url=f"{url}/openai-responses").responses.stream(model="m", input="") as events:
                response = events.get_final_response()
            assert (response.status, response.output_text) == ("completed", case.turn.text), case
