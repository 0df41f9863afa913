"""The real chat class of `ai`, and AG-UI's HttpAgent, hold conversations. Every request goes to a new process."""

import json
import subprocess
import sys
from itertools import groupby

import pytest

from tests.helpers import ROOT
from tests.servers import Process, free_port, program

PNG = "iVBORw0KGgo="
RESULTS = [
    ("c1", '{"degrees":4}', False),
    ("c2", "Bergen", False),
    ("c3", "Refunded.", False),
    ("c4", "The user denied this call. Too much.", True),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("records"), free_port()
    with Process(port, sys.executable, "-m", "tests.chat.fresh_server", port, folder, cwd=ROOT) as process:
        yield process.url, folder


@pytest.fixture(params=["ai", "ai7", "@ag-ui/client"])
def converse(request, server):
    if not (ROOT / "tests/clients/node_modules").exists():
        pytest.skip("run `npm install` in tests/clients")

    def converse(*steps, reload=False):
        steps = json.dumps([step | {"reload": reload} for step in steps])
        command = [program("node"), ROOT / "tests/clients/converse.js", request.param, *server, steps]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        outcome = json.loads(done.stdout)
        assert len(set(outcome["processes"])) == len(outcome["processes"]) == len(outcome["requests"])
        return outcome["requests"], outcome["progress"]

    return converse


def shown(messages):
    """The texts on the page."""
    texts = []
    for message in messages:
        parts = message.get("parts") or message.get("content") or []
        if message["role"] in ("user", "assistant"):
            texts += [parts] if isinstance(parts, str) else [part["text"] for part in parts if part["type"] == "text"]
    return texts


def sent(request, type):
    """The blocks of that type which the model was last sent."""
    return [block for message in request["asked"][-1] for block in message["content"] if block["type"] == type]


def results(request):
    return [(b["tool_use_id"], b["content"], b.get("is_error", False)) for b in sent(request, "tool_result")]


def lasting(value):
    """Without progress, empty steps, what numbers an answer's pieces, and interrupts, which a live agent has apart."""
    if isinstance(value, list):
        return [lasting(each) for each, _ in groupby(value) if each.get("role") != "activity"]
    if not isinstance(value, dict):
        return value
    is_piece = "parts" not in value and (value.get("role") or value.get("type")) in ("assistant", "reasoning", "tool")
    left_out = ("run", "place", "interrupt", "id") if is_piece else ("run", "place", "interrupt")
    kept = {key: lasting(field) for key, field in value.items() if key not in left_out}
    return {key: field for key, field in kept.items() if field != {}}


@pytest.mark.parametrize("reload", [False, True], ids=["live", "reloading"])
@pytest.mark.parametrize(
    ("question", "responses", "signatures"), [("one by one", 3, ["s1", "s2"]), ("all at once", 2, ["s1"])]
)
def test_a_server_tool_a_client_tool_and_two_approvals(converse, question, responses, signatures, reload):
    requests, progress = converse({"ask": question}, {"ask": "more"}, reload=reload)
    assert len(requests) == responses + 1
    assert [run for request in requests for run in request["ran"]] == [["search", "Oslo"], ["refund", 200, "café 🚀"]]
    assert requests[-2]["ran"] == [["refund", 200, "café 🚀"]]
    assert progress == ['"Searching"', '{"degrees":4}']
    assert shown(requests[-1]["had"]) == [question, "Looking.", f"Answer to {question}.", "more", "Answer to more."]
    assert "https://example.com/oslo" in json.dumps(requests[-1]["had"])
    for request in requests[-2:]:
        assert results(request) == RESULTS
        assert [block["signature"] for block in sent(request, "thinking")] == signatures
    # A provider's cache holds only if each request begins with the one before.
    assert requests[-1]["asked"][-1][:-2] == requests[-2]["asked"][-1]


@pytest.mark.parametrize("question", ["one by one", "all at once"])
def test_after_a_reload_the_client_has_what_it_had(converse, question):
    requests, _ = converse({"ask": question}, {"ask": "this", "file": PNG})
    for request in requests:
        assert lasting(request["stored"]) == lasting(request["had"])


def test_an_approved_call_runs_though_javascript_changes_its_arguments(converse):
    (_, approved), _ = converse({"ask": "odd values"})
    [(_, _, note)] = approved["ran"]
    assert json.loads(note) == {"b": [2**53 + 1, 1.2345678901234567e20, 0], "1": "\ufffd", "0": -1e300}


def test_a_file_a_regenerate_and_an_edit(converse):
    requests, _ = converse({"ask": "this", "file": PNG}, {"ask": "that"}, {"regenerate": True}, {"edit": "the other"})
    _, asked, regenerated, edited = requests
    assert regenerated["asked"] == asked["asked"]
    assert shown(regenerated["had"]) == ["this", "Answer to this.", "that", "Answer to that."]
    assert shown(edited["had"]) == ["this", "Answer to this.", "the other", "Answer to the other."]
    assert [block["text"] for block in sent(edited, "text")] == ["this", "Answer to this.", "the other"]
    assert [block["source"] for block in sent(edited, "image")] == [
        {"type": "base64", "media_type": "image/png", "data": PNG}
    ]


@pytest.mark.parametrize("reload", [False, True], ids=["live", "reloading"])
@pytest.mark.parametrize(
    ("question", "moment"), [("stop in the arguments", "arguments"), ("stop in the tool", "progress")]
)
def test_a_question_after_stop_in_mid_call(converse, question, moment, reload):
    (_, after), _ = converse({"ask": question, "stopAt": moment}, {"ask": "more"}, reload=reload)
    assert after["ran"] == []
    assert shown(after["had"]) == [question, "Looking.", "more", "Answer to more."]
    [call], [(id, content, is_error)] = sent(after, "tool_use"), results(after)
    assert (id, is_error, "Searching" in content) == (call["id"], True, False)
    assert call["input"] == ({} if moment == "arguments" else {"query": "for ever"})
