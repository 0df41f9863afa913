"""Small streams in the shapes that users have reported."""

import json
from random import Random

import pytest

from essessey_rx import *
from essessey_rx._cli import main
from tests.helpers import PROVIDER_OPERATORS, ROOT, cut, send

CASES = ROOT / "tests" / "cases"
each_case = pytest.mark.parametrize(("name", "expected"), json.loads((CASES / "expected.json").read_text()).items())


def check(turn, expected):
    for block, want in zip(turn.blocks, expected["blocks"], strict=True):
        text = want.get("text") or want["arguments"]
        assert (block.type, block.text, block.name) == (want["type"], text, want.get("name", ""))
        assert block.id == (want.get("id") or block.id)
    assert len({call.id for call in turn.tool_calls if call.id}) == len(turn.tool_calls)
    assert ("error" if turn.error else turn.stop_reason) == expected["ending"]
    assert turn.output_tokens == expected.get("output_tokens", turn.output_tokens)


@each_case
def test_whole_and_cut_anywhere(name, expected):
    [body] = [path.read_bytes() for path in CASES.glob(f"{name}.*")]
    error = (ProviderError, ProtocolError) if expected["ending"] == "error" else None
    for pieces in [body], cut(body, Random(0), 40):
        chunks = pieces | decode_sse() | PROVIDER_OPERATORS[expected.get("format", "openai-chat")]()
        chunks = chunks | think_tags() if expected.get("think_tags") else chunks
        turn, events = send(chunks | blocks() | message(), raises=error)
        check(reassemble(events), expected)
        assert expected.get("cause", "") in str(turn.exception)


@each_case
def test_through_convert(name, expected, capsysbinary):
    [path] = CASES.glob(f"{name}.*")
    status = main(["convert", str(path), *["--think-tags"] * expected.get("think_tags", False)])
    out, err = capsysbinary.readouterr()
    check(reassemble(out | decode_sse()), expected)
    assert status == (expected["ending"] == "error")
    assert expected.get("cause", "") in err.decode()
