import pytest
from google.genai.types import FinishReason

from essessey_rx import *
from tests.formats.providers.items import ai_chunk, chat, fails_with, gem, stop_reason_of, turn_of


def test_gemini_builds_arguments_from_paths():
    pieces = [
        {"jsonPath": "$.stops[0].name", "stringValue": "Pa"},
        {"jsonPath": "$.stops[0]['it\\'s \"x\"']", "numberValue": 2.0},
        {"jsonPath": "$.stops[0].name", "stringValue": "ris"},
        {"jsonPath": "$.stops[1]", "nullValue": None},
        {"jsonPath": '$["a.b"]', "boolValue": False},
    ]
    items = [
        gem({"functionCall": {"name": "f", "willContinue": True}}),
        gem({"functionCall": {"partialArgs": pieces}}, reason="STOP"),
    ]
    assert (
        turn_of(items, gemini()).tool_calls[0].arguments
        == '{"stops":[{"name":"Paris","it\'s \\"x\\"":2},null],"a.b":false}'
    )
    pieces.append({"jsonPath": "$.stops[999999999]", "numberValue": 1})
    turn_of(items, gemini(), raises=ProviderError)


def function(**call):
    return {"functionCall": call}


OPENING, PIECE = function(name="rm", willContinue=True), {"jsonPath": "$.path", "stringValue": "/tm"}
HALF = PIECE | {"willContinue": True}


@pytest.mark.parametrize(
    "parts",
    [
        [OPENING, function(partialArgs=[PIECE], willContinue=True), function(name="ls", args={"x": 1})],
        [OPENING, function(partialArgs=[HALF], willContinue=True), function()],
        [OPENING, function(partialArgs=[HALF])],
        [function(name="rm", partialArgs=[HALF])],
    ],
)
def test_a_call_whose_pieces_stop_short_gets_no_arguments(parts):
    items = [*map(gem, parts)]
    assert "middle" in fails_with([*items, gem(reason="STOP")], gemini())
    assert turn_of([*items, gem(reason="MAX_TOKENS")], gemini()).blocks[0].text == ""


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "SAFETY"])
def test_a_call_that_only_the_cut_ends_is_called_off(reason):
    pieces = function(partialArgs=[PIECE])
    for last in [pieces], [function(partialArgs=[PIECE], willContinue=True), function()]:
        assert turn_of([gem(OPENING), gem(*last, reason=reason)], gemini()).tool_calls == []
    assert turn_of([gem(OPENING, pieces), gem(reason=reason)], gemini()).tool_calls[0].input == {"path": "/tm"}


def test_a_piece_may_repeat_its_calls_id_and_name():
    parts = [function(id="a", name="rm", partialArgs=[piece]) for piece in (HALF, PIECE)]
    assert turn_of([gem(*parts, reason="STOP")], gemini()).tool_calls == [ToolCall("a", "rm", '{"path":"/tm/tm"}')]


GEMINI_FAILURES = (
    "FINISH_REASON_UNSPECIFIED OTHER IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE "
    "UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE"
)


@pytest.mark.parametrize("reason", FinishReason)
def test_only_stop_is_a_plain_finish_for_gemini(reason):
    ours = stop_reason_of([gem({"text": "Hi"}, reason=reason)], gemini())
    usual = {"STOP": "end_turn", "MAX_TOKENS": "max_tokens", "CONTINUATION": "max_tokens"}
    assert ours == (None if reason.value in GEMINI_FAILURES.split() else usual.get(reason.value, "refusal"))


@pytest.mark.parametrize("reason", [each.value for each in FinishReason if "UNSPECIFIED" not in each.value])
def test_a_reason_of_geminis_means_the_same_whoever_passes_it_on(reason):
    ours, native = stop_reason_of([gem({"text": "Hi"}, reason=reason)], gemini()), {"native_finish_reason": reason}
    assert stop_reason_of([ai_chunk("Hi", response_metadata={"finish_reason": reason})], langchain_messages()) == ours
    assert stop_reason_of([chat({"content": "Hi"}, reason)], openai_chat()) == ours
    for more in native, {"provider_specific_fields": native}:
        assert stop_reason_of([{"choices": [{"delta": {}, "finish_reason": "stop", **more}]}], openai_chat()) == ours


def test_a_stream_with_no_first_candidate_names_the_cause():
    assert "candidate with index 0" in fails_with([{"candidates": [{"index": 1, "finishReason": "STOP"}]}], gemini())


def test_a_result_of_geminis_own_tool_answers_the_call_with_its_id():
    calls = [{"toolCall": {"id": id, "toolType": "URL_CONTEXT", "args": {}}} for id in "ab"]
    results = [{"toolResponse": {"id": id, "response": {"of": id}}} for id in "ba"]
    turn = turn_of([gem(*calls, *results, reason="STOP")], gemini(rich=True))
    assert [(block.id, block.text) for block in turn.blocks[2:]] == [("b", '{"of":"b"}'), ("a", '{"of":"a"}')]


def test_a_picture_that_gemini_drew_while_thinking_is_no_file_of_the_answer():
    draft = {"inlineData": {"mimeType": "image/png", "data": "YQ=="}, "thought": True}
    final = {"inlineData": {"mimeType": "image/png", "data": "Yg=="}}
    turn = turn_of([gem(draft, final, reason="STOP")], gemini(rich=True))
    assert ([file.data for file in turn.attachments], turn.provider_data[0].data) == ([b"b"], draft)


def test_a_langchain_message_is_not_taken_for_geminis_though_both_have_usage_metadata():
    message = ai_chunk("Hi", usage_metadata={"output_tokens": 1})
    assert "langchain_messages()" in fails_with([message], gemini())
