import json
import re
import subprocess
import sys

import pytest

from essessey_rx import *
from tests.gateway.bodies import CLIENTS, accepted
from tests.helpers import ROOT, contents

CASES = ROOT / "tests" / "cases"
COMMAND = [sys.executable, "-m", "essessey_rx"]
SSE = (CASES / "first-delta.sse").read_bytes()
JSON_LINES = b"".join(event.data + b"\n" for event in list(SSE | decode_sse())[:-1])


def run(*args, input=b""):
    return subprocess.run([*COMMAND, *args], input=input, capture_output=True, timeout=60, cwd=ROOT)


def test_demo_prints_the_sse_and_then_the_turn():
    sse, _, shown = run("demo").stdout.rpartition(b"\n\n")
    kinds = [block.type for block in reassemble(sse | decode_sse()).blocks]
    assert kinds == ["thinking", "text", "tool_use", "tool_use", "tool_result", "tool_result", "text"]
    assert shown.endswith(b"end_turn, 42 output tokens\n")
    assert run("show", input=sse).stdout == shown
    assert run("show", input=run("convert", "--to", "anthropic", input=sse).stdout).stdout == shown


@pytest.mark.parametrize("body", [SSE, JSON_LINES], ids=["sse", "jsonl"])
@pytest.mark.parametrize("saved", [lambda b: b"\xef\xbb\xbf\r\n" + b.replace(b"\n", b"\r\n\r\n"), bytes.strip])
def test_a_file_as_people_save_it_gives_the_same(body, saved):
    turn = reassemble(run("convert", input=saved(body)).stdout | decode_sse())
    assert (contents(turn), turn.stop_reason) == ([("thinking", "hm"), ("text", "Yes.")], "end_turn")


def test_convert_takes_think_tags_and_a_dialect():
    done = run("convert", str(CASES / "think-tag-split.sse"), "--think-tags", "--to", "vercel")
    assert b'data: {"type":"reasoning-delta","id":"0","delta":"why"}\n\n' in done.stdout


def test_convert_is_live():
    with subprocess.Popen([*COMMAND, "convert"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as child:
        first, _, rest = SSE.partition(b"\n\n")
        child.stdin.write(first + b"\n\n")
        child.stdin.flush()
        assert any(b'"hm"' in line for line in child.stdout)
        child.communicate(rest)
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("args", "input", "says"),
    [
        (["convert"], b"", "empty"),
        (["convert"], b"# A readme\n", "not an SSE stream"),
        (["convert"], SSE.decode().encode("utf-16"), "UTF-8"),
        (["convert"], b'{"a":1}\n', "none of the formats"),
        (["convert"], b'{"error":{"message":"bad\\nkey"}}', "bad key"),
        (["convert"], b"data: nonsense\n\n", "not a JSON object"),
        (["convert"], SSE[:200], "cut in the middle"),
        (["convert", "--from", "gemini"], SSE, "--from openai-chat"),
        (["convert", "missing.sse"], b"", "Cannot read missing.sse"),
        (["convert"], b'{\n  "error": {\n    "message": "bad key"\n  }\n}\n', "bad key"),
        (["convert"], SSE + b'{"error": {"message": "busy"}}', "busy"),
        (["show"], b": ping\n\n", "no events"),
        (["show"], SSE, "essessey or anthropic"),
        (["show"], b'data: {"type":"content_block_stop","index":0}\n\n', "rule 2"),
    ],
)
def test_bad_input_gets_one_line_and_status_1(args, input, says):
    done = run(*args, input=input)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert says in done.stderr.decode()
    assert not done.stdout or reassemble(done.stdout | decode_sse()).error


def test_show_keeps_model_text_from_steering_the_terminal():
    assert b"\\x1b[2J" in run("show", input=b"".join(["\x1b[2J"] | blocks() | encode_sse())).stdout


def test_a_reader_that_leaves_causes_no_traceback(tmp_path):
    (tmp_path / "long").write_text((json.dumps({"choices": [{"delta": {"content": "a"}}]}) + "\n") * 50_000)
    with subprocess.Popen(
        [*COMMAND, "convert", tmp_path / "long"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""


REQUEST = {"model": "m", "top_k": 5, "system": "Be \x1b[1mbrief.", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize("saved", [lambda b: b, lambda b: b"\xef\xbb\xbf\r\n" + b.replace(b"\n", b"\r\n\r\n")])
def test_convert_shows_what_a_request_becomes(saved):
    done = run("convert", "--to", "openai-chat", input=saved(json.dumps(REQUEST, indent=1).encode()))
    assert json.loads(done.stdout)["messages"][0] == {"role": "system", "content": REQUEST["system"]}
    assert (done.returncode, done.stderr, b"\x1b" in done.stdout) == (0, b"essessey-rx: dropped top_k\n", False)


@pytest.mark.parametrize("format", CLIENTS)
def test_convert_tells_the_format_of_each_recorded_request(format):
    lines = "\n".join(json.dumps({"model": "m"} | body) for body in accepted(format) if "compaction" not in str(body))
    lines = "\n".join(
        line for line in lines.splitlines() if not re.search('"(previous_response_id|conversation)"', line)
    )
    guessed, told = (run("convert", "--to", "ollama", *more, input=lines.encode()) for more in ([], ["--from", format]))
    assert (guessed.returncode, guessed.stdout) == (0, told.stdout)


def test_convert_gives_a_whole_reply():
    reply = json.loads(run("convert", "--whole", "--to", "anthropic", input=SSE).stdout)
    assert (reply["content"][-1], reply["stop_reason"]) == ({"type": "text", "text": "Yes."}, "end_turn")


@pytest.mark.parametrize(
    ("args", "input", "problem"),
    [
        ([], json.dumps(REQUEST).encode(), b"The input is a request. Give --to one of anthropic"),
        (["--to", "gemini"], SSE, b"The input is no request."),
        (["--to", "gemini"], b'{"input":"Hi",}', b"The body is not JSON"),
        (["--whole"], SSE, b"Give --to one of anthropic, openai-chat, openai-responses"),
        (["--to", "gemini"], b'{"model":"m","messages":[1]}', b"body.messages[0] must be an object"),
    ],
)
def test_convert_says_which_options_fit_its_input(args, input, problem):
    done = run("convert", *args, input=input)
    assert (done.returncode, done.stdout) == (1, b"") and problem in done.stderr
