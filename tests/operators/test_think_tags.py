import pytest

from essessey_rx import *
from tests.formats.providers.items import said

FENCE = "```\n<think>x</think>\n```\n"


@pytest.mark.parametrize(
    "blocks",
    [
        ["Type `<think>` first."],
        ["Type ``a ` <think>`` or `<think>x</think>`."],
        [FENCE],
        ["  ~~~~ xml\n~~~\n<think>\n~~~~\n", "real", "b"],
        ["`code` ", "real", "b"],
        ["```code``` ", "real", "b"],
        ["it`s ", "real", "\n`b`"],
        ["it`s ", "r" * 300, "`b`"],
        ["it`s\n", "real", "`b`"],
        ["", "It ends at `</think>`, as in `<think>x</think>`.", "b"],
        ["", FENCE, "b"],
        ["", "it`s", "Use `x`."],
        ["", "```\nnever closed", "b"],
        ["", "ends in `", "b"],
    ],
)
def test_a_tag_in_markdown_code_stays_wherever_the_text_is_cut(blocks):
    """Text and thinking take turns in `blocks`."""
    whole = "".join(f"<think>{text}</think>" if at % 2 else text for at, text in enumerate(blocks))
    expected = [("thinking" if at % 2 else "text", text) for at, text in enumerate(blocks) if text]
    for pieces in [whole], list(whole), *([whole[:at], whole[at:]] for at in range(len(whole))):
        assert said(pieces, think_tags()) == expected
