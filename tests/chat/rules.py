"""What each provider refuses. Shapes come from its SDK's types, and the rest from its documents and error messages."""

import re
from base64 import b64decode
from collections import abc
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import Literal, Required, Union, get_args, get_origin

from anthropic.types.beta import BetaMessageParam
from google.genai.types import Content
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import ValidationError
from typing_extensions import get_type_hints, is_typeddict

RULES = {}


class RefusedError(Exception):
    pass


@dataclass
class Issued:
    """What the providers have said, and so can check."""

    thinking: dict = field(default_factory=dict)  # Anthropic's, by its signature
    followers: dict = field(default_factory=dict)  # the id of the item after each reasoning item
    signatures: set = field(default_factory=lambda: {signature_of("skip_thought_signature_validator")})


def signature_of(text):
    return b64decode(text + "==", "-_")


def rule(*formats):
    """A rule is a function of the messages and of what was issued, which is true if they obey it."""

    def add(function):
        for format in formats:
            RULES.setdefault(format, {})[function.__name__] = function
        return function

    return add


def check(format, messages, issued):
    for name, holds in RULES[format].items():
        if not holds(messages, issued):
            raise RefusedError(name)


@cache
def _fields(typed_dict):
    hints = get_type_hints(typed_dict, include_extras=True)
    return get_type_hints(typed_dict), {name for name, hint in hints.items() if get_origin(hint) is Required}


def fits(value, hint):
    """As the APIs do, this refuses a field that the type does not have."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (list, abc.Iterable, abc.Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if is_typeddict(hint):
        hints, required = _fields(hint)
        has_its_fields = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_its_fields and all(fits(each, hints[name]) for name, each in value.items())
    return isinstance(value, (int, float) if hint is float else origin or hint)


def _unique(values):
    return len(values := list(values)) == len(set(values))


def _is_name(text, longest):
    return re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{longest}}}", text)


def _is_file(url, *media_types):
    header, _, content = url.partition(",")
    return url.startswith(("http://", "https://")) or (content and header in [f"data:{t};base64" for t in media_types])


_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


@rule("anthropic", "openai-chat", "openai-responses", "gemini")
def there_is_a_message(messages, _):
    return bool(messages)


# Anthropic


def _blocks(messages, *endings):
    return [block for message in messages for block in message["content"] if block["type"].endswith(endings or "")]


@rule("anthropic")
def messages_fit_the_sdk(messages, _):
    return all(fits(message, BetaMessageParam) and message["role"] != "system" for message in messages)


@rule("anthropic")
def no_content_is_blank(messages, _):
    results = [block for block in _blocks(messages) if block["type"] == "tool_result" and block.get("is_error")]
    return (
        all(message["content"] for message in messages)
        and all(block["text"].strip() for block in _blocks(messages, "text"))
        and all(str(block.get("content", "")).strip() for block in results)
        and all(block.get("content") != "" for block in _blocks(messages, "compaction"))
    )


@rule("anthropic")
def thinking_is_as_it_was_signed(messages, issued):
    thoughts = [block for block in _blocks(messages) if block["type"] == "thinking"]
    return all(issued.thinking.get(block["signature"]) == block["thinking"] for block in thoughts)


@rule("anthropic")
def no_message_ends_in_thinking(messages, _):
    return not any(message["content"][-1]["type"].endswith("thinking") for message in messages)


@rule("anthropic")
def a_prefill_does_not_end_in_white_space(messages, _):
    return messages[-1]["role"] == "user" or not messages[-1]["content"][-1].get("text", "")[-1:].isspace()


@rule("anthropic")
def calls_have_plain_names_and_ids_of_their_own(messages, _):
    calls = _blocks(messages, "tool_use")
    return _unique(c["id"] for c in calls) and all(_is_name(c["id"], 256) and _is_name(c["name"], 128) for c in calls)


@rule("anthropic")
def the_next_message_opens_with_each_result(messages, _):
    for before, after in pairwise([[], *(message["content"] for message in messages), []]):
        calls = sorted(block["id"] for block in before if block["type"] == "tool_use")
        for blocks in after, after[: len(calls)]:
            if calls != sorted(block["tool_use_id"] for block in blocks if block["type"] == "tool_result"):
                return False
    return True


@rule("anthropic")
def a_result_names_the_toolset_of_its_call(messages, _):
    toolsets = {call["id"]: call.get("toolset_name") for call in _blocks(messages, "tool_use")}
    results = [block for block in _blocks(messages) if block["type"] == "tool_result"]
    return all(block.get("toolset_name") == toolsets[block["tool_use_id"]] for block in results)


@rule("anthropic")
def a_server_tool_ends_before_the_user_speaks(messages, _):
    """It may wait over the results of the client's tools, or over a pause."""
    running = set()
    for message in messages:
        for block in message["content"]:
            if (caller := block.get("caller", {}).get("tool_id")) and caller not in running:
                return False
            if block["type"].endswith("_tool_use"):
                running.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                if block["tool_use_id"] not in running:
                    return False
                running.remove(block["tool_use_id"])
            elif message["role"] == "user" and block["type"] != "tool_result" and running:
                return False
    return True


@rule("anthropic")
def only_what_is_finished_precedes_a_fallback(messages, _):
    for content in (message["content"] for message in messages):
        last = max((at for at, block in enumerate(content) if block["type"] == "fallback"), default=0)
        answered = {block.get("tool_use_id") for block in content}
        for block in content[:last]:
            if block["type"].endswith(("thinking", "tool_use")) and block.get("id", "") not in answered:
                return False
    return True


@rule("anthropic")
def sources_hold_a_file(messages, _):
    sources = [block["source"] for block in _blocks(messages, "image", "document")]
    return all(_is_file(source["url"]) if source["type"] == "url" else source["data"] for source in sources)


# Chat Completions. Other servers add these fields to it, and Mistral a thinking part.
_ADDED = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details", "thinking_blocks", "extra_content")


def _as_openai_has_it(value):
    if isinstance(value, list):
        return [_as_openai_has_it(each) for each in value if each.get("type") != "thinking"]
    if isinstance(value, dict):
        return {name: _as_openai_has_it(each) for name, each in value.items() if name not in _ADDED}
    return value


def _tool_calls(messages):
    return [call for message in messages for call in message.get("tool_calls", ())]


@rule("openai-chat")
def chat_fits_the_sdk(messages, _):
    return all(fits(_as_openai_has_it(message), ChatCompletionMessageParam) for message in messages)


@rule("openai-chat")
def an_assistant_has_content_or_calls(messages, _):
    return all(
        m["role"] == "tool" or (m.get("tool_calls") != [] and m.get("tool_calls", m["content"])) for m in messages
    )


@rule("openai-chat")
def tool_calls_have_plain_names_and_short_ids(messages, _):
    calls = _tool_calls(messages)
    return _unique(c["id"] for c in calls) and all(
        0 < len(call["id"]) <= 40 and _is_name(call["function"]["name"], 64) for call in calls
    )


@rule("openai-chat")
def a_tool_message_follows_for_each_call(messages, _):
    waiting = set()
    for message in messages:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif message["role"] == "tool" or waiting:
            return False
        waiting |= {call["id"] for call in message.get("tool_calls", ())}
    return not waiting


@rule("openai-chat")
def parts_hold_an_image_or_a_pdf(messages, _):
    parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
    return all(_is_file(part["image_url"]["url"], *_IMAGES) for part in parts if "image_url" in part) and all(
        _is_file(part["file"]["file_data"], "application/pdf") and part["file"].get("filename")
        for part in parts
        if "file" in part
    )


# Responses

_ANSWERED_BY = {"tool_search_call": "tool_search_output"}


@rule("openai-responses")
def items_fit_the_sdk(items, _):
    return all(fits(item, ResponseInputItemParam) for item in items)


@rule("openai-responses")
def no_item_comes_twice(items, _):
    return _unique(item["id"] for item in items if "id" in item)


@rule("openai-responses")
def reasoning_and_the_item_after_it_come_together(items, issued):
    ids = [None, *(item.get("id") for item in items), None]
    leaders = {follower: id for id, follower in issued.followers.items()}
    return all(
        (id not in issued.followers or (following and following == issued.followers[id]))
        and (not following or leaders.get(following, id) == id)
        for id, following in pairwise(ids)
    )


@rule("openai-responses")
def function_calls_have_plain_names_and_short_ids(items, _):
    calls = [item for item in items if item.get("type") in ("function_call", "custom_tool_call")]
    return _unique(call["call_id"] for call in calls) and all(
        0 < len(call["call_id"]) <= 64 and _is_name(call["name"], 128) for call in calls
    )


@rule("openai-responses")
def an_output_follows_for_each_call(items, _):
    """A program waits for the outputs of the calls that it made."""
    waiting = {}
    for item in items:
        caller = (item.get("caller") or {}).get("caller_id")
        if caller and caller not in waiting and not item["type"].endswith("_output"):
            return False
        if item.get("call_id") and item["type"].endswith("_output"):
            if waiting.pop(item["call_id"], None) != (item["type"], item.get("caller")):
                return False
        elif item.get("call_id"):
            waiting[item["call_id"]] = _ANSWERED_BY.get(item["type"], f"{item['type']}_output"), item.get("caller")
        elif item.get("role") == "user" and waiting:
            return False
    return all(output == "program_output" for output, _ in waiting.values())


@rule("openai-responses")
def inputs_hold_an_image_or_a_pdf(items, _):
    parts = [part for item in items if item.get("role") == "user" for part in item["content"]]
    files = [part.get("file_url") or part["file_data"] for part in parts if part["type"] == "input_file"]
    images = [part["image_url"] for part in parts if part["type"] == "input_image"]
    return all(_is_file(url, "application/pdf") for url in files) and all(_is_file(url, *_IMAGES) for url in images)


# Gemini

_MARKS = {"thought", "thoughtSignature", "partMetadata"}
_GEMINI_FILES = r"image/(png|jpeg|webp|heic|heif)|(audio|video)/[\w.+-]+(;.*)?|application/pdf|text/plain"


def _parts(contents, name):
    return [part[name] for content in contents for part in content["parts"] if name in part]


@rule("gemini")
def contents_fit_the_sdk(contents, _):
    try:
        return all(Content.model_validate(content).role in ("user", "model") for content in contents)
    except ValidationError:
        return False


@rule("gemini")
def each_part_holds_one_thing(contents, _):
    return all(content["parts"] for content in contents) and all(
        len(part.keys() - _MARKS) == 1 and (part.get("text") != "" or "thoughtSignature" in part)
        for content in contents
        for part in content["parts"]
    )


@rule("gemini")
def calls_follow_the_user_and_their_responses_follow_them(contents, _):
    nothing = {"role": "model", "parts": []}
    for before, after in pairwise([nothing, *contents, nothing]):
        calls, responses = _parts([before], "functionCall"), _parts([after], "functionResponse")
        if [(c.get("id"), c["name"]) for c in calls] != [(r.get("id"), r["name"]) for r in responses]:
            return False
        if _parts([after], "functionCall") and before["role"] != "user":
            return False
    return True


@rule("gemini")
def function_names_are_plain(contents, _):
    return all(re.fullmatch(r"[\w.:-]{1,128}", call["name"], re.ASCII) for call in _parts(contents, "functionCall"))


@rule("gemini")
def each_step_of_this_turn_signs_its_first_call(contents, _):
    for content in reversed(contents):
        if content["role"] == "user" and not _parts([content], "functionResponse"):
            break
        calls = [part for part in content["parts"] if "functionCall" in part]
        if calls and "thoughtSignature" not in calls[0]:
            return False
    return True


@rule("gemini")
def signatures_are_its_own(contents, issued):
    return all(signature_of(text) in issued.signatures for text in _parts(contents, "thoughtSignature"))


@rule("gemini")
def files_are_of_a_type_that_it_reads(contents, _):
    files = [*_parts(contents, "inlineData"), *_parts(contents, "fileData")]
    return all(
        re.fullmatch(_GEMINI_FILES, file["mimeType"])
        and (file.get("data") or file.get("fileUri", "").startswith(("http://", "https://", "gs://")))
        for file in files
    )
