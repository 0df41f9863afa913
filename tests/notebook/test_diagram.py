import time
from xml.etree import ElementTree

import pytest
import reactivex as rx
from aiostream import stream as streams
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx.aio import fallback, idle_timeout, merge_chunks, paced, race, tool_rounds
from essessey_rx.notebook import diagram
from tests.helpers import failing, stream


def elements(picture, tag):
    return list(ElementTree.fromstring(picture.svg).iterfind(f".//{{*}}{tag}"))


def words(picture):
    return [element.text for element in elements(picture, "text")]


def rows(picture):
    """Each row's name, with the labels and endings on it."""
    found = []
    for element in ElementTree.fromstring(picture.svg):
        if element.get("font-weight"):
            found.append([element.text])
        elif element.tag.endswith("text"):
            break
        elif element.tag.endswith("}g"):
            title, *label = (part.text for part in element if part.text)
            if title == "Text":  # the key
                break
            found[-1].append(label[0] if label else title.split(":")[0].split()[0])
    return [" ".join(row) for row in found]


def times(picture):
    return [element.text for element in elements(picture, "text") if element.get("fill") == "#57606a"]


def test_a_timed_pipeline_has_a_time_axis():
    picture = diagram(["a", "b", "c"] | paced(90), virtual=True)
    assert times(picture)[:4] == ["seconds", "0", "90", "180"]
    assert rows(picture) == ["source a b c completed", "paced a b c completed"]
    assert times(diagram(from_chunks(["a"]) | ops.delay(0.02), virtual=True)) == ["ms", "0", "20"]


async def test_the_real_clock_gives_an_axis_too():
    def slow():
        time.sleep(0.3)
        yield "a"

    assert float(times(diagram(slow() | text_block()))[1]) >= 0.3
    assert float(times(await diagram(stream(["a"], pause=0.11)))[1]) >= 0.1


def test_a_pipeline_that_never_waits_has_no_axis():
    assert times(diagram(stream(["a", "b"]) | text_block(), virtual=True)) == []


def test_a_failure_is_named_at_the_step_where_it_began():
    picture = diagram(from_chunks(["a"]) | ops.map(lambda _: {}["key"]) | text_block())
    assert words(picture).count("KeyError") == 1
    assert "KeyError in map: 'key'" in words(picture)
    assert "OSError in source" in words(diagram(failing(["a"], OSError()) | text_block()))
    timed_out = diagram(stream(["a"], pause=9) | idle_timeout(2) | text_block(), virtual=True)
    assert any(line.startswith("TimeoutError in idle_timeout: The source was quiet") for line in words(timed_out))


@pytest.mark.parametrize("merge", [rx.merge, streams.merge])
@pytest.mark.parametrize("virtual", [True, False])
async def test_merged_async_sources_get_a_row_each(merge, virtual):
    sources = stream(["<think>a"]) | think_tags(), from_chunks(stream(["b"], pause=0.05))
    picture = await diagram(from_chunks(merge(*sources)) | ops.map(lambda chunk: chunk), virtual=virtual)
    assert rows(picture) == [
        "source 1 <think>a completed",
        "think_tags ~a completed",
        "source 2 b completed",
        "combined ~a b completed",
        "map ~a b completed",
    ]


def test_a_source_that_loses_is_shown_closed():
    picture = diagram(rx.amb(*(from_chunks(stream(["a"], pause)) for pause in (1, 2))), virtual=True)
    assert sorted(row.split(" ", 2)[2] for row in rows(picture)[:2]) == ["a completed", "closed"]


def test_drawing_a_shared_source_reads_it_once():
    shared = from_chunks(stream(["a"], pause=1)) | ops.share()
    assert rows(diagram(rx.merge(shared | think_tags(), shared | think_tags()), virtual=True))[-1] == (
        "combined a a completed"
    )


async def test_a_diagram_of_stock_operators_needs_no_await_in_a_notebook():
    assert rows(diagram(rx.of("a") | think_tags())) == ["source a completed", "think_tags a completed"]


def test_each_new_chunk_has_its_marble_and_its_place_in_the_key():
    chunks = [
        Citation("https://example.org/a", "Atlas"),
        Attachment("image/png", b"abc", name="map"),
        DataPart("n", 1),
        MessageMetadata({"a": 1}),
        ToolProgress("a", 5),
        CustomBlock("chart", "xy"),
        EndBlock(),
    ]
    assert rows(diagram(chunks)) == ['source ?Atlas·h… /map %n·1 %%{"a":1} ..(a)·5 [xy ; completed']
    assert {type(chunk).__name__ for chunk in chunks} <= set(words(diagram(chunks)))
    assert "Citation" not in words(diagram(["a"]))
    assert {"[0 file", "[1 chart"} <= set(words(diagram(chunks[1:2] + chunks[5:] | blocks())))


def test_a_note_that_is_not_json_fails_where_it_would_without_a_diagram():
    assert rows(diagram([DataPart("n", {1})])) == ["source %n completed"]


def test_each_source_of_a_fallback_has_its_rows_whether_or_not_it_is_asked():
    busy = (lambda: stream([OSError("busy")], pause=1)) | think_tags()
    picture = diagram(fallback(busy, race(stream(["a"], 1), stream(["b"], 2)), ["c"], retries=1), virtual=True)
    assert rows(picture) == [
        "source 1 OSError OSError",
        "think_tags OSError OSError",
        "source 2.1 a completed",
        "source 2.2 closed",
        "race a completed",
        "source 3",
        "fallback a completed",
    ]
    assert "OSError in source 1: busy" in words(picture)


def test_a_failure_in_a_step_of_one_source_names_both():
    picture = diagram(merge_chunks(["a"], [b"no JSON"] | openai_chat()), virtual=True)
    assert any(" in openai_chat, after source 2: " in line for line in words(picture))


def test_the_agent_loop_is_one_source_and_draws_the_same_each_time():
    agent = tool_rounds(lambda rounds: ["ok" if rounds else ToolCall("a", "f", "{}")] | think_tags(), {"f": dict})
    first, second = (diagram(agent, virtual=True) for _ in range(2))
    assert len(rows(first)) == 1 and first.svg == second.svg
