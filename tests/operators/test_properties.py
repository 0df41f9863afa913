import json
from itertools import permutations
from random import Random

import pytest
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._framing.sse import encode_frame
from tests.helpers import contents, cut, failing, payloads, send

ALPHABET = ["a", "b", " ", "\n", "\r", '"', "\\", "{", "}", "<", "%", "é", "🚀", "\u2028"]


def words(random, least=0):
    return "".join(random.choices(ALPHABET, k=random.randint(least, 8)))


def cut_as_utf16(text, random):
    units = "".join(
        chr(int.from_bytes(text.encode("utf-16-be")[i : i + 2])) for i in range(0, len(text.encode("utf-16-be")), 2)
    )
    return cut(units, random, 3)


def random_turn(random):
    """Chunks, and what they must add up to."""
    chunks, said, calls, results = [], {Text: "", Thinking: ""}, [], []
    for _ in range(random.randint(0, 6)):
        kind = random.choice([Text, Thinking, ToolCall])
        if kind is not ToolCall:
            said[kind] += (text := words(random))
            chunks += [p if kind is Text and random.random() < 0.5 else kind(p) for p in cut_as_utf16(text, random)]
            chunks += random.choice([[], [Finish(output_tokens=1)], [ProviderData("k", 1)], [""]])
            continue
        round = [
            ToolCall(f"c{len(calls) + i}", "f", json.dumps({words(random): [words(random)]}, ensure_ascii=False))
            for i in range(random.randint(1, 3))
        ]
        calls += round
        chunks += [ToolCallDelta(key, "", call.id, call.name) for key, call in enumerate(round)]
        waiting = {key: cut_as_utf16(call.arguments, random) for key, call in enumerate(round)}
        while waiting:
            chunks.append(ToolCallDelta(key := random.choice(list(waiting)), waiting[key].pop(0)))
            if not waiting[key]:
                del waiting[key]
        answers = [ToolResult(call.id, words(random)) for call in round]
        results += answers
        chunks += random.sample(answers, len(answers))
    return chunks, said, calls, results


def assert_rules(events):
    """Rules 1, 2, 3 and 5, checked apart from the library's own reader."""
    stream = [p for p in payloads(events) if p["type"] != "ping"]
    assert stream.pop(0)["type"] == "message_start"
    index = 0
    while stream[0]["type"] == "content_block_start":
        block = [stream.pop(0)]
        while block[-1]["type"] != "content_block_stop":
            block.append(stream.pop(0))
        assert {p["index"] for p in block} == {index}
        assert all(p["type"] == "content_block_delta" for p in block[1:-1])
        if block[0]["content_block"]["type"] in ("text", "thinking"):
            assert any(p["delta"]["text"] for p in block[1:-1])
        index += 1
    assert [p["type"] for p in stream] in (["message_delta", "message_stop"], ["error"])


@pytest.mark.parametrize("order", list(permutations([thinking_block, text_block, tool_call])))
@pytest.mark.parametrize("between", [None, ops.map(lambda item: item)], ids=["fused", "apart"])
def test_any_mix_in_any_order_obeys_the_rules_and_loses_nothing(order, between):
    for seed in range(40 if between else 300):
        chunks, said, calls, results = random_turn(Random(seed))
        pipeline = from_chunks(chunks)
        for operator in order:
            pipeline = pipeline | operator() | between if between else pipeline | operator()
        turn, events = send(pipeline | message())
        assert_rules(events)
        assert (turn.text, turn.thinking, turn.tool_calls, turn.error) == (said[Text], said[Thinking], calls, None)
        assert [ToolResult(b.id, b.text) for b in turn.blocks if b.type == "tool_result"] == results
        for first, block in enumerate(turn.blocks):  # rule 4
            if block.type == "tool_use" and (first == 0 or turn.blocks[first - 1].type != "tool_use"):
                n = next(i for i, later in enumerate(turn.blocks[first:]) if later.type != "tool_use")
                assert [b.id for b in turn.blocks[first : first + n]] == [
                    b.id for b in turn.blocks[first + n : first + 2 * n]
                ]
        assert reassemble(events) == turn


@pytest.mark.parametrize("order", list(permutations([thinking_block, line_block, tool_call])))
def test_text_and_failures_anywhere_obey_the_rules_and_lose_nothing(order):
    for seed in range(200):
        random = Random(seed)
        chunks = random_turn(random)[0]
        for _ in range(4):
            chunks.insert(random.randint(0, len(chunks)), random.choice([Text, Thinking])("Z"))
        chunks = chunks[: random.randint(0, len(chunks))]
        turn, events = send(
            failing(chunks, OSError()) | order[0]() | order[1]() | order[2]() | message(), raises=OSError
        )
        assert_rules(events)
        assert (turn.text.count("Z"), turn.thinking.count("Z")) == (
            chunks.count(Text("Z")),
            chunks.count(Thinking("Z")),
        )


@pytest.mark.parametrize("dialect", ["essessey", "anthropic", "vercel", "ag-ui"])
def test_streamers_and_operators_send_the_same_bytes(dialect):
    for seed in range(200):
        random = Random(seed)
        thoughts, answer = (cut_as_utf16(words(random) + words(random), random) for _ in range(2))
        by_lines = seed % 2
        pub = Publisher(sink := MemorySink(), dialect=dialect)
        pub.send_stream_preamble("m", "", "")
        with ThinkingStreamer(pub) as thinking:
            for chunk in thoughts:
                thinking.write(chunk)
        index = thinking.block_index
        with LineStreamer(pub, index, str.upper) if by_lines else TextStreamer(pub, index) as text:
            for chunk in answer:
                text.write(chunk)
        pub.send_stream_epilogue("end_turn", 0)
        operators = thinking_block() | (line_block(str.upper) if by_lines else text_block()) | message("m")
        assert send([*map(Thinking, thoughts), *answer] | operators, dialect)[1] == sink.events


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_sse_survives_a_round_trip_cut_at_any_byte(ending):
    for seed in range(15):
        random = Random(seed)
        events = [
            Event(
                random.choice(["message", "é:%b", " a"]),
                words(random).replace("\r", "").encode(),
                random.choice([None, "", " 7"]),
            )
            for _ in range(3)
        ]
        body = b"\xef\xbb\xbf" * (seed % 2) + b"".join(map(encode_frame, events)).replace(b"\n", ending)
        for at in range(len(body) + 1):
            assert list([body[:at], b"", body[at:]] | decode_sse()) == events
        assert list([bytes([byte]) for byte in body] | decode_sse()) == events


def test_a_turn_survives_encoding_and_decoding():
    for seed in range(100):
        random = Random(seed)
        pipeline = random_turn(random)[0] | blocks() | message("m")
        for dialect in ("essessey", "anthropic"):
            body = b"".join(pipeline | encode_sse(dialect))
            assert reassemble(cut(body, random, 30) | decode_sse()) == send(pipeline)[0]


def test_think_tags_gives_the_same_wherever_the_text_is_cut():
    for seed in range(300):
        random = Random(seed)
        a, b, c = (words(random, 1) + random.choice(["", "<", "<thin", "</think"]) for _ in range(3))
        turn, _ = send(cut(f"{a}<think>{b}</think>{c}", random) | think_tags() | blocks())
        assert contents(turn) == [("text", a), ("thinking", b), ("text", c)]
