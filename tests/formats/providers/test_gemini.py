import pytest
from google.genai.types import FinishReason

from essessey_rx import *
from tests.formats.providers.items import fails_with, gem, stop_reason_of, turn_of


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


GEMINI_FAILURES = (
    "FINISH_REASON_UNSPECIFIED OTHER IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE "
    "UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE"
)


@pytest.mark.parametrize("reason", FinishReason)
def test_only_stop_is_a_plain_finish_for_gemini(reason):
    ours = stop_reason_of([gem({"text": "Hi"}, reason=reason)], gemini())
    usual = {"STOP": "end_turn", "MAX_TOKENS": "max_tokens", "CONTINUATION": "max_tokens"}
    assert ours == (None if reason.value in GEMINI_FAILURES.split() else usual.get(reason.value, "refusal"))


def test_a_stream_with_no_first_candidate_names_the_cause():
    assert "candidate with index 0" in fails_with([{"candidates": [{"index": 1, "finishReason": "STOP"}]}], gemini())
