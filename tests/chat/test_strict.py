"""`strict=True` gives what a server takes that takes less than its format allows."""

import json
import re
from itertools import pairwise
from random import Random

import pytest

from essessey_rx import *
from essessey_rx.chat import User, to_messages

from .answers import PNG
from .histories import turn_of
from .models import MODELS
from .stand_ins import FORMATS
from .test_to_messages import any_history

HI = User("Hi")
REASONING = re.compile(r"'(thinking|reasoning\w*|thought|signature|encrypted_content|extra_content)':")


@pytest.mark.parametrize("seed", range(40))
def test_any_history(ask, seed):
    history = any_history(Random(seed))
    for format in FORMATS:
        ask(format, to_messages(history, format, strict=True))
    for format in MODELS.keys() - {"gemini-interactions"}:  # whose placeholder is a signature
        assert not REASONING.search(str(to_messages(history, format, strict=True)))

    messages = to_messages(history, "openai-chat", strict=True)
    assert re.fullmatch("u(at*a?u|(at+)+au)+|u", "".join(each["role"][0] for each in messages))
    assert ("tool", "user") not in pairwise(each["role"] for each in messages)
    ids = [call["id"] for each in messages for call in each.get("tool_calls", ())]
    assert len(set(ids)) == len(ids) and all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)
    for message in to_messages(history, "anthropic", strict=True):
        assert len({block["type"] == "tool_result" for block in message["content"]}) == 1


def test_a_longer_history_begins_with_a_shorter_one():
    turn = turn_of([Thinking("Hm."), "A", ToolCall("functions.f:0", "f", "{}"), ToolResult("functions.f:0", 1)])
    for format in MODELS:
        shorter, longer = (to_messages(each, format, strict=True) for each in ([HI, turn], [HI, turn, HI, turn]))
        assert longer[: len(shorter)] == shorter


def test_messages_of_one_role_are_joined_and_gaps_are_filled():
    stopped, silent = turn_of([ToolCall("a", "f", "{}")]), turn_of([Thinking("Hm.")])
    history = [stopped, User("One"), silent, User("Two", "Three")]
    assert [(each["role"], each["content"]) for each in to_messages(history, "openai-chat", strict=True)] == [
        ("user", "[The conversation begins.]"),
        ("assistant", None),
        ("tool", "This call has no result. It may not have run."),
        ("assistant", "[The assistant did not answer.]"),
        ("user", "One\n\nTwo\n\nThree"),
    ]


def test_files_and_json_results_are_kept():
    turn = turn_of([ToolCall("a", "f", "{}"), ToolResult("a", {"n": 1})])
    user, _, result = to_messages([HI, User(Attachment("image/png", PNG)), turn], "gemini", strict=True)
    assert [list(part) for part in user["parts"]] == [["text"], ["inlineData"]]
    assert json.dumps(result["parts"][0]["functionResponse"]["response"]) == '{"output": {"n": 1}}'


def test_a_clients_format_is_refused():
    with pytest.raises(PipelineError, match="is a client's"):
        to_messages([HI], "vercel", strict=True)
