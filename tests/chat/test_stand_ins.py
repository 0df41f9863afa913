"""Each rule of the stand-ins can fail."""

import pytest

from .answers import FALLBACK, function, reasoning, says, sealed, search, searched, thinking, use
from .rules import RULES, RefusedError


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def text(words):
    return {"type": "text", "text": words}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": "x"}


def calling(id, name="f"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": ""},
    ]


def content(role, *parts):
    return {"role": role, "parts": list(parts)}


HI, ASKED = user(text("Hi")), content("user", {"text": "Hi"})
INPUT = user({"type": "input_text", "text": "Hi"})
OUTPUT = {"type": "function_call_output", "call_id": "call_x", "output": ""}
CALL = {"functionCall": {"name": "f"}, "thoughtSignature": sealed("s2")}
RESPONSE = content("user", {"functionResponse": {"name": "f", "response": {}}})
BROKEN = [
    ("anthropic", "there_is_a_message", []),
    ("anthropic", "messages_fit_the_sdk", [user(text("Hi") | {"more": 1})]),
    ("anthropic", "messages_fit_the_sdk", [HI, assistant({"type": "thinking", "thinking": "Unsigned"}, text("A")), HI]),
    ("anthropic", "no_content_is_blank", [user(text(" "))]),
    ("anthropic", "no_content_is_blank", [HI, assistant(), HI]),
    ("anthropic", "no_content_is_blank", [HI, assistant({"type": "compaction", "content": ""}), HI]),
    ("anthropic", "thinking_is_as_it_was_signed", [HI, assistant(thinking("Changed.", "t1"), text("A")), HI]),
    ("anthropic", "no_message_ends_in_thinking", [HI, assistant(thinking("One.", "t1")), HI]),
    ("anthropic", "a_prefill_does_not_end_in_white_space", [HI, assistant(text("A "))]),
    ("anthropic", "calls_have_plain_names_and_ids_of_their_own", [HI, assistant(use("a:1")), user(result("a:1"))]),
    ("anthropic", "calls_have_plain_names_and_ids_of_their_own", [HI, *[assistant(use("a")), user(result("a"))] * 2]),
    ("anthropic", "the_next_message_opens_with_each_result", [HI, assistant(use("a")), HI]),
    ("anthropic", "the_next_message_opens_with_each_result", [HI, assistant(use("a")), user(text("A"), result("a"))]),
    ("anthropic", "the_next_message_opens_with_each_result", [user(result("a"))]),
    (
        "anthropic",
        "a_result_names_the_toolset_of_its_call",
        [HI, assistant(use("a", toolset_name="b")), user(result("a"))],
    ),
    ("anthropic", "a_server_tool_ends_before_the_user_speaks", [HI, assistant(search("s")), HI]),
    ("anthropic", "a_server_tool_ends_before_the_user_speaks", [HI, assistant(searched("s")), HI]),
    ("anthropic", "only_what_is_finished_precedes_a_fallback", [HI, assistant(thinking("One.", "t1"), FALLBACK), HI]),
    ("anthropic", "sources_hold_a_file", [user({"type": "image", "source": {"type": "url", "url": "gs://a/b"}})]),
    ("openai-chat", "there_is_a_message", []),
    ("openai-chat", "chat_fits_the_sdk", [HI, {"role": "tool", "content": "x"}]),
    ("openai-chat", "an_assistant_has_content_or_calls", [HI, {"role": "assistant", "content": None}, HI]),
    ("openai-chat", "tool_calls_have_plain_names_and_short_ids", [HI, *calling("a" * 41)]),
    ("openai-chat", "tool_calls_have_plain_names_and_short_ids", [HI, *calling("a", "a b")]),
    ("openai-chat", "a_tool_message_follows_for_each_call", [HI, calling("a")[0], HI]),
    ("openai-chat", "a_tool_message_follows_for_each_call", [HI, calling("a")[1]]),
    (
        "openai-chat",
        "parts_hold_an_image_or_a_pdf",
        [user({"type": "image_url", "image_url": {"url": "data:image/*;base64,AA=="}})],
    ),
    ("openai-responses", "there_is_a_message", []),
    ("openai-responses", "items_fit_the_sdk", [INPUT, {"type": "reasoning", "id": "rs_1"}]),
    ("openai-responses", "no_item_comes_twice", [INPUT, says("x", "A"), INPUT, says("x", "A"), INPUT]),
    ("openai-responses", "reasoning_and_the_item_after_it_come_together", [INPUT, reasoning("c"), INPUT]),
    ("openai-responses", "reasoning_and_the_item_after_it_come_together", [INPUT, says("c1", "A"), INPUT]),
    ("openai-responses", "function_calls_have_plain_names_and_short_ids", [function("x") | {"name": "a b"}, OUTPUT]),
    ("openai-responses", "an_output_follows_for_each_call", [INPUT, function("x"), INPUT]),
    ("openai-responses", "an_output_follows_for_each_call", [INPUT, OUTPUT]),
    ("openai-responses", "inputs_hold_an_image_or_a_pdf", [user({"type": "input_file", "file_url": "s3://a/b"})]),
    ("gemini", "contents_fit_the_sdk", [content("system", {"text": "Hi"})]),
    ("gemini", "each_part_holds_one_thing", [content("user", {"text": ""})]),
    ("gemini", "each_part_holds_one_thing", [ASKED, content("model"), ASKED]),
    (
        "gemini",
        "calls_follow_the_user_and_their_responses_follow_them",
        [ASKED, content("model", CALL, CALL), RESPONSE],
    ),
    ("gemini", "calls_follow_the_user_and_their_responses_follow_them", [content("model", CALL), RESPONSE]),
    (
        "gemini",
        "function_names_are_plain",
        [
            ASKED,
            content("model", {"functionCall": {"name": "a b"}}),
            content("user", {"functionResponse": {"name": "a b"}}),
        ],
    ),
    (
        "gemini",
        "each_step_of_this_turn_signs_its_first_call",
        [ASKED, content("model", {"functionCall": {"name": "f"}}), RESPONSE],
    ),
    (
        "gemini",
        "signatures_are_its_own",
        [ASKED, content("model", CALL | {"thoughtSignature": sealed("t1")}), RESPONSE],
    ),
    (
        "gemini",
        "files_are_of_a_type_that_it_reads",
        [content("user", {"fileData": {"mimeType": "image/*", "fileUri": "gs://a"}})],
    ),
]


@pytest.mark.parametrize(("format", "rule", "messages"), BROKEN)
def test_a_request_that_breaks_a_rule_is_refused(ask, format, rule, messages):
    with pytest.raises(RefusedError, match=rule):
        ask(format, messages)


def test_every_rule_is_broken_above():
    unbroken = {(format, rule) for format, rules in RULES.items() for rule in rules} - {case[:2] for case in BROKEN}
    assert unbroken == {("gemini", "there_is_a_message")}  # which its SDK refuses before sending
