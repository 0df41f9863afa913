"""A frame that is not parsed must give exactly what parsing it would."""

import json
from random import Random

import pytest

from essessey_rx import *
from essessey_rx._formats._base import provider_stage as base
from tests.formats.providers.items import anth, chat, fails_with, framed, said, turn_of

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


@pytest.mark.parametrize(
    ("operator", "frames"),
    [
        (openai_chat(), [compact(chat({"content": str(n)}, obfuscation="x" * n)) for n in range(9)] * 11),
        (anthropic_messages(), [compact(item)[:-1] + b"  }" for item in anth({"type": "text"}, *[{"text": "a"}] * 99)]),
    ],
)
def test_frames_that_differ_only_in_their_text_and_padding_are_not_parsed(operator, frames, monkeypatch):
    parsed, parse_event = [], base.parse_event
    monkeypatch.setattr(base, "parse_event", lambda event, number: parsed.append(number) or parse_event(event, number))
    assert len(turn_of(framed([*frames, b"[DONE]"]) | decode_sse(), operator).text) == 99
    assert len(parsed) <= 5
