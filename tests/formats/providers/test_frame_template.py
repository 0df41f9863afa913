"""A frame that is not parsed must give exactly what parsing it would."""

import json
import re
from copy import deepcopy
from functools import reduce
from operator import getitem
from random import Random

import pytest

from essessey_rx import *
from essessey_rx._formats._base import provider_stage as base
from tests.formats.providers.items import anth, chat, fails_with, framed, said, turn_of
from tests.formats.providers.local import aws_frame
from tests.helpers import send
from tests.recordings import LONG_RECORDINGS, MORE_RECORDINGS, RECORDINGS, each_of

VARIANTS = 20
TEXTS = ["a", "m", ",", ":", '"', "\\", "\n", "é", "🚀", "\ud83d", "\ude80", "", '"},"x":{"', "content", " }", "\u2028"]


def compact(item, ensure_ascii=False):
    text = json.dumps(item, separators=(",", ":"), ensure_ascii=ensure_ascii)
    return text.encode(errors="backslashreplace")


@pytest.mark.parametrize("seed", range(60))
def test_any_text_in_any_spelling_comes_out_as_it_went_in(seed):
    random = Random(seed)

    def item():
        field = random.choice(["content"] * 9 + ["reasoning"])
        more = random.choice([{}] * 9 + [{"usage": {"completion_tokens": 2**70}}, {"obfuscation": "x" * (seed % 9)}])
        return chat({field: random.choice(TEXTS)}, id="a", model="m", **more)

    items = [*(item() for _ in range(80)), chat({}, "stop")]
    frames = framed(compact(each, ensure_ascii=random.random() < 0.2) for each in items)
    parsed = turn_of(items, openai_chat())
    for reads in frames, b"".join(frames):
        turn = turn_of(reads | decode_sse(), openai_chat())
        assert (turn.parts, turn.usage, turn.stop_reason) == (parsed.parts, parsed.usage, "end_turn")


@pytest.mark.parametrize(
    ("odd", "blocks"),
    [
        (b'"b","reasoning":"r"', [("text", "aa"), ("thinking", "r"), ("text", "ba")]),
        (b'"b","content":"c"', [("text", "aaca")]),
        (b"null", [("text", "aaa")]),
    ],
)
def test_more_than_a_string_in_the_texts_place_is_parsed(odd, blocks):
    usual = compact(chat({"content": "a"}))
    frames = framed([usual, usual, usual.replace(b'"a"', odd), usual, b"[DONE]"])
    assert said(frames | decode_sse(), openai_chat()) == blocks


def test_an_escaped_text_is_not_mistaken_for_another_field_with_the_same_value():
    escaped = compact(chat({"content": "?"}, system_fingerprint="a")).replace(b"?", rb"\u0061")
    frames = framed([escaped, escaped, escaped.replace(b'"a"', b'"b"'), b"[DONE]"])
    for reads in frames, b"".join(frames):
        assert said(reads | decode_sse(), openai_chat()) == [("text", "aaa")]


def test_alike_frames_still_show_a_steady_id_and_a_late_model():
    usual, other = chat({"content": "a"}, id="1"), chat({"role": "assistant", "content": "a"}, id="2")
    turn = turn_of(framed(map(compact, [usual] * 4 + [other])) | decode_sse(), openai_chat(), raises=ProviderError)
    assert "second message" in str(turn.exception)
    items = [chat({"role": "assistant"}), chat({"content": "a"}, model="m"), chat({}, "stop")]
    assert turn_of(items, openai_chat()).usage.model == "m"


@pytest.mark.parametrize(
    "items",
    [
        anth({"type": "thinking"}, *({"thinking": text, "signature": "s"} for text in "abc")),
        [anth({"type": "thinking", "thinking": text})[0] for text in "ab"] + anth({"type": "text"}),
    ],
)
def test_a_frame_that_does_more_than_add_text_is_always_parsed(items):
    turn = turn_of(framed(map(compact, items)) | decode_sse(), anthropic_messages())
    assert turn.parts == turn_of(items, anthropic_messages()).parts


@pytest.mark.parametrize(
    "items",
    [
        [*(chat({"reasoning_details": [{"text": "a", "created_at": n}]}) for n in range(5)), chat({}, "stop")],
        [*[chat({"content": "a"})] * 4, {"usage": {"completion_tokens": 4}}],
    ],
    ids=["noise inside what is kept", "finished by its usage alone"],
)
def test_odd_frames_give_what_their_dicts_do(items):
    assert outcome(framed(map(compact, items)), decode_sse() | openai_chat()) == outcome(items, openai_chat())


def test_an_error_event_that_looks_like_text_is_an_error():
    [usual] = framed([compact(chat({"content": "a"}))])
    for reads in [usual, usual, b"event: error\n" + usual], [usual, usual, b"event: error\n", usual]:
        turn = turn_of([*reads, b"data: [DONE]\n\n"] | decode_sse(), openai_chat(), raises=ProviderError)
        assert (turn.text, type(turn.exception)) == ("aa", ProviderError)


def test_the_limits_hold_for_frames_that_are_not_parsed():
    frames = framed(compact(chat({"content": text})) for text in ("a", "a", "a" * 999))
    assert "max_event" in fails_with(frames | decode_sse(max_event=500), openai_chat(), LimitError)
    thoughts = framed(map(compact, anth({"type": "thinking"}, *[{"thinking": "a" * 99}] * 99)))
    assert "max_held" in fails_with(thoughts | decode_sse(), anthropic_messages(max_held=5000), LimitError)


@each_of([each for each in LONG_RECORDINGS if each.path.stem != "anthropic-1"])  # its texts are two or three frames
def test_most_frames_of_a_long_answer_are_not_parsed(recording, monkeypatch):
    parsed, parse_event = [], base.parse_event
    monkeypatch.setattr(base, "parse_event", lambda event, number: parsed.append(number) or parse_event(event, number))
    turn_of(recording.frames, recording.reader)
    assert 0 < len(parsed) < len(recording.frames) / 10


def outcome(items, operator):
    """All but the ids that we make up."""
    turn, events = send(items | operator | blocks() | message("m"), may_raise=EssesseyError)
    return re.sub(r"(call_|ran_)[0-9a-f]{16,}", "", repr((turn.to_dict(), events, type(turn.exception))))


def strings_in(value, path=()):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(each, str):
            yield (*path, key), each
        elif isinstance(each, dict | list):
            yield from strings_in(each, (*path, key))


def with_look_alikes(items, random):
    """One item comes three times more, with a change to one of its strings, or to each that is equal to that one."""
    position = random.randrange(len(items))
    strings = list(strings_in(items[position])) or [((), "")]
    path, old = random.choice(strings)
    paths = [path for path, each in strings if each == old] if random.random() < 0.5 else [path]
    copies = [deepcopy(items[position]) for _ in range(3)]
    for copy in copies:
        new = random.choice([*TEXTS, "{}", old])
        for *parents, key in filter(None, paths):
            reduce(getitem, parents, copy)[key] = new
    return [*items[: position + 1], *copies, *items[position + 1 :]]


def frames_of(items, format):
    if format == "bedrock":
        return [aws_frame(value, event_type=name) for item in items for name, value in item.items()]
    return [compact(item) + b"\n" for item in items] if format == "ollama" else framed(map(compact, items))


@each_of(RECORDINGS + MORE_RECORDINGS + LONG_RECORDINGS)
def test_bytes_and_dicts_give_the_same_turn_and_the_same_stream(recording):
    random, whole = Random(recording.name), recording.items
    stretch = whole[:30] + whole[30:][-10:]
    for items in whole, *(with_look_alikes(stretch, random) for _ in range(VARIANTS)):
        frames, expected = frames_of(items, recording.format), outcome(items, recording.operator)
        for reads in frames, [b"".join(frames)]:
            assert outcome(reads, recording.reader) == expected
