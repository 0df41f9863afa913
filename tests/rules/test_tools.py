import pytest
from reactivex import Subject

from essessey_rx import *
from tests.formats.providers.items import turn_of
from tests.helpers import contents, send

D = ToolCallDelta


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([D(0, "nu", "a", "f"), D(0, "ll")], [("f", "{}")]),
        ([D(0, " ", "a", "f"), D(0, "{}"), D(0, "\n")], [("f", " {}\n")]),
        ([D(0, '{"n":1}', None, "f"), D(0, '{"n":2}', None, "f")], [("f", '{"n":1}'), ("f", '{"n":2}')]),
        ([D(0, "{}", None, "f"), D(0, "", None, "f"), D(0, '{"n":2}')], [("f", "{}"), ("f", '{"n":2}')]),
        ([D(0, "{}", "a", "f"), D(0, "", "a", "f")], [("f", "{}")]),
        ([D(0, "", None, "f"), D(0, "", None, "g")], [("f", "{}"), ("g", "{}")]),
        ([D(0, '{"n"', "a", "f"), D(0, ":1", "b"), D(0, "}", "c", "f"), D(0, "", "d")], [("f", '{"n":1}')]),
        ([D(0, "{", "a", "f"), D(0, "{", "b", "g"), D(0, "}", "a"), D(0, "}", "b")], [("f", "{}"), ("g", "{}")]),
        ([D(0, "{}", "a", "f"), ToolResult("a", "r"), D(0, "{}", "a", "f")], [("f", "{}"), ("f", "{}")]),
        ([D(0, '{"e":"\ud83d', "a", "f"), D(0, '\ude80"}')], [("f", '{"e":"🚀"}')]),
        ([ToolCall("a", "f", {"n": 2**70, "e": "\ud83d"})], [("f", f'{{"n":{2**70},"e":"\ufffd"}}')]),
    ],
)
def test_fragments_are_joined_however_they_bend_the_format(fragments, calls):
    turn = turn_of(fragments)
    assert [(call.name, call.arguments) for call in turn.tool_calls] == calls
    assert (len({call.id for call in turn.tool_calls}), turn.stop_reason) == (len(calls), "tool_use")


@pytest.mark.parametrize(
    "fragments",
    [
        [D(0, "", "a", "get_"), D(0, "", None, "time")],
        [D(0, "{}", "a", "f"), "text", D(0, "}")],
        [D(0, "{}", "a", "f"), D(0, "x")],
    ],
)
def test_fragments_that_make_no_sense_fail_the_turn(fragments):
    turn_of(fragments, raises=ProtocolError)


def test_a_second_result_for_a_call_fails_the_turn():
    turn = turn_of([ToolCall("a", "f")] * 2 + [ToolResult("a", "r")] * 3, raises=ProtocolError)
    assert "second result" in str(turn.exception)
    assert [block.id for block in turn.blocks] == ["a", "a_2", "a", "a_2"]


def test_results_stay_in_call_order_across_rounds_and_are_not_lost_behind_a_missing_one():
    calls = [ToolCall(id, "f") for id in "abc"]
    turn = turn_of([*calls, ToolResult("c", "C"), Finish("tool_use"), ToolResult("b", "B"), "Done"])
    assert ([block.text for block in turn.blocks[3:]], turn.stop_reason) == (["B", "C", "Done"], "tool_use")


def test_a_stray_id_does_not_take_the_result_of_a_real_call():
    calls = [D(0, "", "b"), ToolCall("a", "f"), ToolCall("b", "f")]
    turn = turn_of([*calls, ToolResult("a", "A"), ToolResult("b", "B")])
    assert [(block.id, block.text) for block in turn.blocks[2:]] == [("a", "A"), ("b", "B")]


def test_a_stray_id_holds_no_result_back():
    source, sink = Subject(), MemorySink()
    source | blocks() | to_sink(Publisher(sink))
    for chunk in (D(0, "", "stray"), ToolCall("a", "f"), ToolResult("a", "A")):
        source.on_next(chunk)
    assert [block.text for block in reassemble(sink.events, partial=True).blocks] == ["{}", "A"]
    source.on_completed()


def test_a_call_cut_off_before_its_arguments_does_not_look_runnable():
    [call] = turn_of([D(0, "", "a", "delete_all"), Finish("max_tokens")]).tool_calls
    with pytest.raises(ProtocolError):
        call.input


@pytest.mark.parametrize(
    ("chunks", "reason"),
    [
        ([], "end_turn"),
        ([Finish("pause_turn")], "pause_turn"),
        ([ToolCall("a", "f"), Finish("end_turn")], "tool_use"),
        ([ToolCall("a", "f", "{"), ToolResult("a", "bad", True)], "end_turn"),
        ([ToolCall("a", "f", "{"), Finish("refusal")], "refusal"),
        ([ToolCall("a", "f", "{"), Finish("model_context_window_exceeded")], "model_context_window_exceeded"),
    ],
)
def test_the_stop_reason(chunks, reason):
    assert turn_of(chunks).stop_reason == reason


X = '{"x":1}'


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([D(0, X, "a", "f"), D(0, '{ "x": 1 }', "a", "f")], [X]),
        ([D(0, X, "a", "f"), D(0, "", "a", "f"), D(0, '{"x"'), D(0, ":1}")], [X]),
        ([D(0, X, "a", "f"), D(1, "{}", "b", "g"), D(0, X, "a", "f"), D(1, "{}", "b", "g")], [X, "{}"]),
        ([D(0, X, "a", "f")] * 3, [X]),
        ([D(0, X, "a", "f"), D(0, '{"x":2}', "a", "f")], [X, '{"x":2}']),
        ([D(0, '{"x":"a b"}', "a", "f"), D(0, '{"x":"ab"}', "a", "f")], ['{"x":"a b"}', '{"x":"ab"}']),
        ([D(0, X, "a", "f"), D(0, X, "b", "f")], [X, X]),
        ([D(0, X, "a", "f"), D(1, X, "a", "f")], [X, X]),
        ([D(0, X, None, "f")] * 2, [X, X]),
        ([ToolCall("a", "f", X)] * 2, [X, X]),
    ],
)
def test_a_call_is_said_again_only_with_the_same_key_id_name_and_arguments(fragments, calls):
    turn = turn_of(fragments)
    assert ([call.arguments for call in turn.tool_calls], turn.stop_reason) == (calls, "tool_use")


def test_a_call_that_was_said_again_gets_its_one_result():
    turn = turn_of([D(0, X, "a", "f"), D(0, X, "a", "f"), ToolResult("a", "A"), "Done"])
    assert (contents(turn), turn.stop_reason) == ([("tool_use", X), ("tool_result", "A"), ("text", "Done")], "end_turn")


def test_what_may_be_said_again_but_is_cut_off_is_sent_as_a_call_of_its_own():
    turn = turn_of([D(0, X, "a", "f"), D(0, '{"x"', "a", "f"), "Text", Finish("max_tokens")])
    assert contents(turn) == [("tool_use", X), ("tool_use", '{"x"'), ("text", "Text")]


def test_a_citation_behind_waiting_calls_is_sent_at_once():
    citation = Citation("https://example.com")
    items = list([D(0, "{", "a", "f"), D(1, "{}", "b", "g"), citation, D(0, "}")] | tool_call())
    assert items[:3] == [ContentBlockStart(0, "tool_use", "a", "f"), ContentBlockDelta(0, "tool_use", "{"), citation]


def test_a_call_that_was_said_again_stops_counting_towards_max_held():
    long = '{"x":"%s"}' % ("y" * 4000)
    turn, _ = send([D(0, long, "a", "f")] * 20 | tool_call(max_held=10_000))
    assert contents(turn) == [("tool_use", long)]


def test_results_that_wait_for_an_earlier_one_count_towards_max_held():
    calls, late = [ToolCall("a", "f"), ToolCall("b", "f")], ToolResult("b", "y" * 20_000)
    send([*calls, ToolResult("a", "A"), late] | tool_call(max_held=10_000))
    turn, _ = send([*calls, late, ToolResult("a", "A")] | tool_call(max_held=10_000), raises=LimitError)
    assert "max_held=10000" in str(turn.exception)
