import asyncio
from html.parser import HTMLParser
from xml.etree import ElementTree

import nbformat
import pytest
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx.notebook import _live, diagram, live
from tests.helpers import TURN, failing, send, stream, until
from tests.notebook_runner import NOTEBOOKS, execute

MARKUP = '<script>alert(1)</script>"><img src=x onerror=alert(1)>\0\ud83d'
HOSTILE = [Thinking(MARKUP), MARKUP, ToolCall(MARKUP, MARKUP, {MARKUP: 1}), ToolResult(MARKUP, MARKUP), Finish(MARKUP)]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_notebook_runs_in_a_kernel_and_its_stored_outputs_are_current(path):
    def shown(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return [output.get("text") or output["data"].get("text/html") or output["data"] for output in outputs]

    stored = shown(nbformat.read(path, as_version=4))
    assert stored and shown(execute(nbformat.read(path, as_version=4))) == stored, "run `make notebooks`"


def tags_in(html):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *dict(attributes)])
    parser.feed(html.encode().decode())
    return found


def test_model_text_stays_text_in_every_display():
    sink = MemorySink()
    run = HOSTILE | blocks() | message() | to_sink(Publisher(sink))
    failed, _ = send(failing(HOSTILE, OSError(MARKUP)) | blocks() | message(on_error=str), raises=OSError)
    picture = diagram(failing(HOSTILE, OSError(MARKUP)) | blocks() | message(on_error=str))
    for thing in run, run.turn, failed, sink, picture:
        assert "alert(1)" in (html := thing._repr_html_())
        assert not tags_in(html) & {"script", "img", "onerror"}
    ElementTree.fromstring(picture._repr_svg_())


def test_cards_fold_thinking_and_put_each_result_beside_its_call():
    html = send(TURN | blocks() | message())[0]._repr_html_()
    assert html.index("<details>") < html.index("Need the weather") < html.index("</details>")
    places = [html.index(words) for words in ["Paris", "18 C", "Oslo", "failed", "Line one", "end_turn"]]
    assert places == sorted(places)


def test_displaying_a_pipeline_does_not_read_its_source():
    pipeline = iter(["a"]) | text_block() | ops.map(lambda event: event)
    assert repr(pipeline) == "<Pipeline list_iterator | text_block | map>"
    assert "text_block" in pipeline._repr_html_()
    assert len(list(pipeline)) == 3


def hovers(picture):
    return [title.text for title in ElementTree.fromstring(picture.svg).iterfind(".//{*}title")][:-9]  # less the key


async def test_a_diagram_has_a_row_for_each_step_and_async_sources_are_awaited():
    picture = diagram(stream(["Hi", KeyError("k")]) | text_block())
    with pytest.raises(PipelineError, match="await diagram"):
        picture.svg
    assert hovers(await picture) == [
        *["Text: Hi", "KeyError: 'k'"],
        *["block 0 starts: text", "delta of block 0: Hi", "block 0 stops", "KeyError: 'k'"],
    ]


@pytest.mark.parametrize(
    ("chunks", "says"),
    [([Thinking("hm ")] * 2000 + ["word "] * 8000, "7,999 times"), ([Thinking("a"), "b"] * 5000, "left out")],
)
def test_ten_thousand_chunks_make_a_small_diagram(chunks, says):
    picture = diagram(chunks | blocks() | message())
    assert len(picture.svg) < 120_000
    assert any(says in hover for hover in hovers(picture))


async def test_live_redraws_seldom_and_catches_up_when_the_stream_pauses(monkeypatch):
    class Handle(list):
        def update(self, html):
            self.append(html.data)

    drawn = Handle(["at first"])
    monkeypatch.setattr(_live, "display", lambda *_, **__: drawn)
    await (stream(["a"] * 5000) | blocks() | message() | to_sink(Publisher(live(interval=600))))
    assert len(drawn) == 3  # and at the first event, and at the end
    assert "a" * 5000 in drawn[-1] and "end_turn" in drawn[-1]
    TextStreamer(Publisher(live(interval=0.05))).write("paused")
    await until(lambda: "paused" in drawn[-1])
    await asyncio.sleep(0)


def test_a_stall_does_not_change_a_notebooks_stored_diagram():
    cell = "import time; from essessey_rx.notebook import diagram; diagram(time.sleep({}) or 'a' for _ in 'a')"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell.format(pause)) for pause in (0, 0.3)])
    prompt, stalled = (cell.outputs[0]["data"] for cell in execute(notebook).cells)
    assert stalled == prompt
