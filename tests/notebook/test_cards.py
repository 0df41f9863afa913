from html.parser import HTMLParser

import pytest

from essessey_rx import *
from essessey_rx.notebook import _live, diagram, live
from tests.helpers import send

MARKUP = '"><img src=x onerror=alert(1)>'
RICH = [
    Thinking("Hm."),
    ProviderData("signature", "c2lnbmVk"),
    ToolCall("s", "web_search", "{}", provider_executed=True),
    ToolResult("s", "one hit", provider_executed=True),
    "It is far.",
    Citation("https://example.org/a?b=1&c=2", "Atlas", "far away"),
    DataPart("weather", {"degrees": 18}),
    MessageMetadata({"user": 7}),
    Attachment("image/png", b"\x89PNG", name="map.png"),
    CustomBlock("chart", "1,2,3", "sales"),
    Finish(usage=TokenUsage(10, 1, 6, model="small"), response=1),
    Finish("end_turn", usage=TokenUsage(20, 4, reasoning_tokens=3, model="large"), response=2),
]
SHOWN = [
    *["Hm.", "c2lnbmVk", "server_tool_use web_search", "one hit", "It is far.", "Atlas", "far away", "degrees", "user"],
    *["map.png", "4 bytes", "chart sales", "1,2,3", "end_turn", "30 input, 6 read from cache, 3 reasoning, 5 output"],
    *["large · msg_1", "response 1", "small", "response 2"],
]


def addresses(html):
    """Every attribute that could load or lead to something."""
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.extend(
        (tag, value) for name, value in attributes if name in ("href", "src") or name.startswith("on")
    )
    parser.feed(html)
    return found


def cards_of(chunks):
    turn, _ = send(chunks | blocks() | message())
    assert turn.error is None
    return turn._repr_html_()


@pytest.fixture
def drawn(monkeypatch):
    class Handle(list):
        def update(self, html):
            self.append(html.data)

    handle = Handle([""])
    monkeypatch.setattr(_live, "display", lambda *_, **__: handle)
    return handle


def test_cards_and_live_show_all_that_a_turn_holds_in_order(drawn):
    turn = (RICH | blocks() | message("msg_1", rich=True) | to_sink(Publisher(live(interval=1e-9)))).result()
    for html in turn._repr_html_(), drawn[-1]:
        places = [html.index(words) for words in SHOWN]
        assert places == sorted(places)
        assert addresses(html) == [("a", "https://example.org/a?b=1&c=2"), ("img", "data:image/png;base64,iVBORw==")]


def test_live_shows_a_tools_latest_progress_until_its_result(drawn):
    chunks = [ToolCall("a", "f", "{}"), ToolProgress("a", "begun"), ToolProgress("a", "half"), ToolResult("a", "done")]
    chunks | blocks() | message() | to_sink(Publisher(live(interval=1e-9)))
    assert any("half" in html and "begun" not in html for html in drawn)
    assert "half" not in drawn[-1]


def test_a_failed_turn_shows_what_it_cost():
    html = Turn(error="gone", usages=[TokenUsage(12)])._repr_html_()
    assert "gone · 12 input tokens" in html


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", " javascript:alert(1)//https://a", "//example.org", "file:///a", "data:text/html,a"]
)
def test_only_the_web_is_linked(url):
    html = Turn(
        parts=[Citation(url, "https://title.example"), Block(0, "file", url, media_type="image/png")]
    )._repr_html_()
    assert html.count(url) == 2 and addresses(html) == []


def test_a_remote_or_scriptable_file_is_never_loaded():
    files = [Attachment("image/png", url="https://example.org/a.png"), Attachment("image/svg+xml", b"<svg/>")]
    assert addresses(cards_of(files)) == [("a", "https://example.org/a.png")]


def test_audio_can_be_played_and_a_large_file_is_only_described():
    assert addresses(cards_of([Attachment("audio/wav", b"abc")])) == [("audio", "data:audio/wav;base64,YWJj")]
    assert len(html := cards_of([Attachment("image/png", bytes(3_100_000))])) < 5000 and "3,100,000 bytes" in html


def test_urls_titles_names_and_values_stay_text():
    url = f"https://example.org/{MARKUP}"
    chunks = [
        Citation(url, MARKUP, MARKUP),
        Attachment("image/png", b"abc", name=MARKUP),
        DataPart("a", MARKUP, MARKUP),
        MessageMetadata({MARKUP: MARKUP}),
        CustomBlock("<img/src=x>", MARKUP, MARKUP),
        ProviderData(MARKUP, MARKUP),
        Finish(usage=TokenUsage(1, model=MARKUP)),
    ]
    assert addresses(cards_of(chunks)) == [("a", url), ("img", "data:image/png;base64,YWJj")]
    assert addresses(diagram(chunks | blocks() | message(MARKUP))._repr_html_()) == []
