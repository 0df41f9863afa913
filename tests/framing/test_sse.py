import io

import pytest

from essessey_rx import *
from tests.helpers import TURN, payloads, send


@pytest.mark.parametrize(
    ("body", "events"),
    [
        (b": hi\nretry: 5\nodd: x\nmeta-data: {}\ndata:1\n\n", [Event("message", b"1")]),
        (b"data:  a\ndata\ndata: b\n\n", [Event("message", b" a\n\nb")]),
        (b"event: e\n\n\n\nid: 1\0\ndata: 1\n\n", [Event("message", b"1")]),
        (b'id: 7\nevent: e\ndata: {"a":1}', [Event("e", b'{"a":1}', "7")]),
        (b"data: [DONE]\n", [Event("message", b"[DONE]")]),
        (b"data: [DONE] \n", [Event("message", b"[DONE] ")]),
        (b"", []),
        (
            b"data: 1\n\nevent: e\ndata: 2\n\ndata: 3\ndata: 4\n\n",
            [Event("message", b"1"), Event("e", b"2"), Event("message", b"3\n4")],
        ),
    ],
)
def test_sse_is_read_by_the_whatwg_rules(body, events):
    assert list(body | decode_sse()) == events
    assert list([bytes([byte]) for byte in body] | decode_sse()) == events


@pytest.mark.parametrize(
    ("body", "events"),
    [
        (b'[{"a": "}\\"{"},\r\n {"b":\n {}}, null]', [("message", b'{"a": "}\\"{"}'), ("message", b'{"b":{}}')]),
        (b'\xef\xbb\xbf{"error":null}\n[DONE]\n', [("message", b'{"error":null}'), ("message", b"[DONE]")]),
        (b'data: 1\n\n{\n"error": 5}', [("message", b"1"), ("error", b'{"error": 5}')]),
        (b"error: full\n\nerror: null\n \0data: 1\n\n", [("error", b"full"), ("message", b"1")]),
        (b"{junk\ndata: 1\n\n{more}\n[junk]\n", [("message", b"1")]),
    ],
)
def test_what_providers_send_outside_the_rules_is_read(body, events):
    for pieces in body, [bytes([byte]) for byte in body]:
        assert list(pieces | decode_sse()) == [Event(*event) for event in events]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b'data: {"a":', "cut in the middle"),
        (b'[{"a":1},{"a":', "cut in the middle"),
        (b"<html>", "not an SSE stream"),
        (b"data: 1\n\n\x1b[32mdata: 2\n\n", "text in front"),
        (b"[1, 2]", "not an SSE stream"),
        (b'{"a":1}\n"a":2}\n{"a":3}', "text outside"),
    ],
)
def test_what_is_not_whole_sse_is_an_error(body, says):
    with pytest.raises(ProtocolError, match=says):
        list(body | decode_sse())


@pytest.mark.parametrize("event", [Event("a\ndata: x", b"1"), Event("a\r", b"1"), Event("a", b"1", "1\n\n")])
def test_no_name_or_id_smuggles_in_a_field(event):
    with pytest.raises(ProtocolError, match="line break"):
        SSESink(file := io.BytesIO()).emit(event)
    assert file.getvalue() == b""


def test_no_payload_smuggles_in_a_frame():
    SSESink(file := io.BytesIO()).emit(Event("e", b"a\r\revent: x\r", "1"))
    assert file.getvalue() == b"id: 1\nevent: e\ndata: a\ndata: \ndata: event: x\ndata: \n\n"


WHOLE = payloads(send(TURN | blocks() | message())[1])


def without(*positions):
    return [payload for position, payload in enumerate(WHOLE) if position not in positions]


def with_results_swapped():
    swapped = {"a": "b", "b": "a"}
    return [
        p | {"content_block": b | {"tool_use_id": swapped[b["tool_use_id"]]}}
        if "tool_use_id" in (b := p.get("content_block", {}))
        else p
        for p in WHOLE
    ]


@pytest.mark.parametrize(
    ("events", "rule"),
    [
        (without(2, 3, 4), 1),
        (without(4), 2),
        (without(2), 2),
        (WHOLE[:4], 2),
        (without(3), 3),
        (with_results_swapped(), 4),
        (WHOLE[:-1], 5),
        (without(len(WHOLE) - 2), 5),
        (WHOLE + WHOLE, 5),
    ],
)
def test_reassemble_names_the_rule_that_is_broken(events, rule):
    with pytest.raises(ProtocolError, match=f"rule {rule}"):
        reassemble(events)


def test_reassemble_carries_what_it_does_not_know_and_may_take_a_part():
    image = {"type": "content_block_start", "index": 1, "content_block": {"type": "image"}}
    turn = reassemble([*WHOLE[:5], {"type": "news"}, image], partial=True)
    assert [block.type for block in turn.blocks] == ["thinking", "image"]


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_reassemble_refuses_the_dialects_that_it_cannot_read(dialect):
    with pytest.raises(ProtocolError, match="essessey or anthropic"):
        reassemble(send(TURN | blocks() | message(), dialect)[1])
