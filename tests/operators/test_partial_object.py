import json
from datetime import date
from random import Random
from socket import socket

import pytest
from pydantic import BaseModel, ConfigDict, Field

from essessey_rx import *
from essessey_rx.aio import Tool, partial_object
from essessey_rx.chat import User, to_messages
from essessey_rx.testing import assert_marbles
from tests.aio.agents import agent, run
from tests.helpers import cut, send

NUMBERS = partial_object(list[int], "n")


class Trip(BaseModel):
    model_config = ConfigDict(extra="forbid")
    city: str = Field(alias="City")
    day: date
    stops: list[str] = []


def parts(chunks, operator):
    return [item for item in chunks | operator if isinstance(item, DataPart)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'[1' '2,' '3]' |", "('[1' %n:'[1]'::!) ('2,' %n:'[12]'::!) ('3]' %n:'[12,3]'::!) (%n:'[12,3]' |)"),
        ("~hm ' ' '[1]' ' ' $end_turn |", "~hm ' ' ('[1]' %n:'[1]'::!) ' ' $end_turn (%n:'[1]' |)"),
        ("Look @a:f =a:ok '[1]' |", "Look @a:f =a:ok ('[1]' %n:'[1]'::!) (%n:'[1]' |)"),
        ("Look @a:f $tool_use =a:ok '[]' |", "Look @a:f $tool_use =a:ok ('[]' %n:'[]'::!) (%n:'[]' |)"),
        ("Look @a:f |", "Look @a:f |"),
        ("Look @a:f @b:g $tool_use =a:ok |", "Look @a:f @b:g $tool_use =a:ok |"),
        ("'[1' $cancelled |", "('[1' %n:'[1]'::!) $cancelled |"),
        ("'[1]' #", "('[1]' %n:'[1]'::!) #"),
        ("'[1' |", "('[1' %n:'[1]'::!) #"),
        ("@a:f $max_tokens |", "@a:f $max_tokens #"),
        ("'[1]' $max_tokens |", "('[1]' %n:'[1]'::!) $max_tokens #"),
        ("|", "#"),
    ],
)
def test_marbles(source, expected):
    assert_marbles(NUMBERS, source, expected, raises=None if "#" in source else ProtocolError)


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```\n", " \r\n{}"])
def test_drafts_grow_to_the_validated_value_wherever_the_text_is_cut(wrapping):
    city = 'é "😀" \\ ```'
    text = wrapping.format(json.dumps({"City": city, "day": "2027-01-02"}))
    for pieces in [list(text), *(cut(text, Random(seed)) for seed in range(30))]:
        *drafts, kept = parts(pieces, partial_object(Trip))
        assert kept == DataPart("object", {"City": city, "day": "2027-01-02", "stops": []})
        assert drafts and all(draft.transient and city.startswith(draft.value.get("City", "")) for draft in drafts)


def test_a_character_may_be_cut_in_half():
    assert [part.value for part in parts(['"a\ud83d', '\ude00"'], partial_object(str))] == ["a", "a😀", "a😀"]


@pytest.mark.parametrize(
    ("chunks", "problem"),
    [
        (['{"City": 1, "secret": 2}'], "string_type at City, missing at day"),
        (['{"City": "Oslo", "day": "2027-01-02", "secret": 2}'], r"extra_forbidden at \*\."),
        (["A secret."], "json_invalid at the top"),
        (['{"City": "secret', Finish("max_tokens")], "ended with max_tokens before its object was whole"),
    ],
)
def test_an_invalid_end_is_an_error_that_quotes_nothing(chunks, problem):
    turn, _ = send(chunks | partial_object(Trip) | blocks() | message(), raises=ProtocolError)
    assert (
        turn.text,
        turn.parts,
    ) == (chunks[0], turn.blocks)
    assert turn.exception.__suppress_context__ or not turn.exception.__context__
    with pytest.raises(ProtocolError, match=problem) as raised:
        raise turn.exception
    assert "secret" not in str(raised.value)


def test_misuse_is_refused():
    with pytest.raises(PipelineError, match="a type that has a JSON Schema"):
        partial_object(socket)
    with pytest.raises(PipelineError, match="name cannot be sent"):
        partial_object(int, "two words")
    with pytest.raises(PipelineError, match=r"Put it before blocks\(\)"):
        list(["1"] | blocks() | partial_object(int))


@pytest.mark.parametrize("inside_ask", [False, True])
async def test_in_an_agent_only_the_last_answer_is_the_object(inside_ask):
    responses = [["Let me look.", ToolCall("a", "f", "{}")], ["[1]"]]
    each, whole = (NUMBERS, from_chunks) if inside_ask else (from_chunks, NUMBERS)
    finished = await run(whole(agent({"f": dict}, *map(each, responses))))
    waiting = await run(whole(agent({"f": Tool(dict, approval=True)}, *map(each, responses))))
    assert (finished.turn.parts[-1], waiting.turn.stop_reason) == (DataPart("n", [1]), "tool_use")


async def test_a_long_object_is_cheap_and_the_model_remembers_it():
    async def answer(stops):
        text = json.dumps({"City": "Oslo", "day": "2027-01-02", "stops": ["a stop."] * stops})
        tokens = [text[at : at + 4] for at in range(0, len(text), 4)]
        return text, await run(tokens | partial_object(Trip), "vercel")

    (text, short), (_, long) = await answer(1_000), await answer(10_000)
    assert len(text) > 11_000 and short.size < 350_000 and long.size < 11 * short.size
    assert to_messages([User("Hi"), short.turn], "openai-chat")[-1]["content"] == text
    assert [len(part.value["stops"]) for part in short.turn.parts if isinstance(part, DataPart)] == [1_000]
