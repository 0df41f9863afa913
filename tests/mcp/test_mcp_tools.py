import asyncio
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server import Server

from essessey_rx import *
from essessey_rx._formats.table import REQUEST_WRITERS
from essessey_rx.chat import User, to_messages, to_tools
from essessey_rx.mcp import mcp_tools
from tests.aio.agents import agent, call
from tests.helpers import ROOT
from tests.mcp.server import PNG
from tests.servers import Process, free_port

MODULE = ["-m", "tests.mcp.server"]


@pytest.fixture(params=["stdio", "http"])
def connect(request):
    """Each test has a server of its own, since one of them kills it."""
    if request.param == "stdio":
        yield lambda **options: Client(StdioServerParameters(command=sys.executable, args=MODULE, cwd=ROOT), **options)
        return
    with Process(port := free_port(), sys.executable, *MODULE, port, cwd=ROOT) as server:
        yield lambda **options: Client(f"{server.url}/mcp", **{"keep_open_on_network_error": True} | options)


async def told(tools, name, **arguments):
    outcome = await call(tools, arguments, name)
    assert outcome.turn.text == "Done"
    return outcome.told.content, outcome.told.is_error


async def heard(tools, event):
    async with asyncio.timeout(20):
        while event not in (await told(tools, "note"))[0]:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_pages_results_images_and_errors(connect, mode):
    async with connect(mode=mode) as client:
        tools = await mcp_tools(client, max_size=20_000)
        assert list(tools) == ["weather", "disk_wipe", "screenshot", "fail", "repeat", "work", "note", "die"]
        assert all("The weather in a city." in str(to_tools(tools, format)) for format in REQUEST_WRITERS)
        assert await told(tools, "weather", city="Oslo") == ('{"degrees":4}', False)
        assert await told(tools, "disk_wipe") == ("ok", False)
        assert await told(tools, "note", event="5") == ('["5"]', False)
        text, is_error = await told(tools, "fail")
        assert is_error and "No such order." in text
        text, is_error = await told(tools, "repeat", times=20_000)
        assert is_error and "went past max_size=20000" in text
        turn = (await call(tools, name="screenshot")).turn
        words, image = to_messages([User("Hi"), turn], "bedrock")[2]["content"][0]["toolResult"]["content"]
        assert (words, image) == ({"text": "The page:"}, {"image": {"format": "png", "source": {"bytes": PNG}}})


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_progress_stop_and_a_server_that_hangs(connect, mode):
    async with connect(mode=mode) as client:
        tools, stop = await mcp_tools(client), asyncio.Event()
        working = agent(tools, [ToolCall("a", "work", "{}")])

        running = working | stop_on(stop) | blocks() | message() | to_turn()
        await heard(tools, "started")
        stop.set()
        assert (await running).stop_reason == "cancelled"
        await heard(tools, "cancelled")

        await told(tools, "note", event="anew")
        hasty = await mcp_tools(client, timeout=1)
        assert await told(hasty, "work") == ("The MCP server did not answer within 1 s.", True)
        await heard(tools, "cancelled")

        chunks = []
        async for chunk in working:
            if isinstance(chunk, ToolProgress):
                await told(tools, "note", event="release")
            chunks.append(chunk)
        assert ToolProgress("a", {"progress": 1, "total": 2, "message": "Half way"}) in chunks
        assert ToolResult("a", "Worked") in chunks


async def test_a_server_that_dies_gives_error_results_and_the_turn_goes_on(connect):
    async with connect() as client:
        tools = await mcp_tools(client, timeout=20)
        assert (await told(tools, "die"))[1] and (await told(tools, "weather", city="Oslo"))[1]


@pytest.mark.parametrize("connect", ["http"], indirect=True)
async def test_a_client_that_would_not_outlive_its_server_is_warned_of(connect, logs):
    for keeps_open in True, False:
        async with connect(keep_open_on_network_error=keeps_open) as client:
            await mcp_tools(client)
        assert ["keep_open_on_network_error=True" in line["event"] for line in logs] == [True] * (not keeps_open)


async def test_approval_never_sees_a_value_that_the_server_would_convert(connect):
    def unless_dry(it: ToolCall, dry_run=True):
        return it.name == "my_disk_wipe" and not dry_run

    async with connect() as client:
        tools = await mcp_tools(client.session, approval=unless_dry, prefix="my_")
        text, is_error = await told(tools, "my_disk_wipe", dry_run="false")
        assert (text, is_error) == ("Invalid arguments: dry_run: 'false' is not of type 'boolean'.", True)
        assert (await call(tools, {"dry_run": False}, "my_disk_wipe")).approvals
        assert (await call(replace(tools["my_note"], approval=True))).approvals
        assert await told(tools, "my_note") == ("[]", False)


@asynccontextmanager
async def scripted(*, result=None, schema=None, pages=None, **options):
    async def list_tools(_, params):
        tools = [types.Tool(name="f", input_schema=schema or {"type": "object"})]
        return types.ListToolsResult(tools=tools, next_cursor=pages and pages(params and params.cursor))

    async def call_tool(*_):
        return types.CallToolResult.model_validate(result or {"content": []})

    async with Client(Server("scripted", on_list_tools=list_tools, on_call_tool=call_tool)) as client:
        try:
            tools = await mcp_tools(client, **options)
        except EssesseyError as error:
            tools = error
        yield tools


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///srv/a.pdf", **fields}}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([], None, ""),
        ([text("a"), text("b")], None, "a\nb"),
        ([text('{"a": 1}')], {"a": 1}, '{"a":1}'),
        ([], {"a": 1}, '{"a":1}'),
        ([text("One row.")], {"result": [1]}, 'One row.\n{"result":[1]}'),
        ([{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}], None, [Attachment("audio/wav", b"RIFF")]),
        ([resource(text="Hi")], None, "[The resource file:///srv/a.pdf]\nHi"),
        ([resource(blob="UEs=")], {"a": 1}, [Attachment("application/octet-stream", b"PK", name="a.pdf"), '{"a":1}']),
        ([{"type": "resource_link", "uri": "gs://b/a", "name": "a"}], None, '{"uri":"gs://b/a","name":"a"}'),
    ],
)
async def test_each_kind_of_content_is_said_once(content, structured, expected):
    async with scripted(result={"content": content, "structuredContent": structured}) as tools:
        assert await told(tools, "f") == (expected, False)


@pytest.mark.parametrize("image", [{"data": "*", "mimeType": "image/png"}, {"data": "UEs=", "mimeType": "a\nb"}])
async def test_a_damaged_file_is_an_error_result(image):
    async with scripted(result={"content": [{"type": "image", **image}]}) as tools:
        assert (await told(tools, "f"))[1]


@pytest.mark.parametrize(
    "rule",
    [
        {"properties": {"a": {"pattern": r"^\p{L}+$"}}},
        {"properties": {"a": {"oneOf": [{"pattern": "^é"}, {"pattern": "^b"}]}}},
        {"properties": {"a": {"not": {"pattern": "^/"}}}},
        {"patternProperties": {r"^\p{L}+$": {}}, "additionalProperties": False},
    ],
)
async def test_a_pattern_is_left_to_the_server_and_the_types_are_not(rule):
    properties = rule.get("properties", {}) | {"pattern": {"type": "boolean"}}
    async with scripted(schema={"type": "object", **rule, "properties": properties}) as tools:
        assert await told(tools, "f", a="é") == ("", False)
        assert (await told(tools, "f", pattern="false"))[1]


@pytest.mark.parametrize("name", ["args", "arguments"])
async def test_approval_gets_an_argument_whatever_its_name(name):
    approvals = {"args": lambda args: "--force" in args, "arguments": lambda arguments: "--force" in arguments}
    async with scripted(schema={"type": "object", "properties": {name: {}}}, approval=approvals[name]) as tools:
        assert (await call(tools, {name: ["--force"]})).approvals


async def test_a_reference_to_another_document_is_not_fetched():
    asked = []
    async with await asyncio.start_server(lambda _, writer: asked.append(writer.close()), "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/schema"
        async with scripted(schema={"type": "object", "properties": {"a": {"$ref": url}}}) as tools:
            assert ((await told(tools, "f", a=1))[1], asked) == (True, [])


@pytest.mark.parametrize(
    ("pages", "problem"),
    [(lambda cursor: "same", "the same page"), (lambda cursor: f"{cursor}+", "went past max_size=5000")],
)
async def test_a_list_with_no_end_is_refused(pages, problem):
    async with scripted(pages=pages, max_size=5000) as error:
        assert problem in str(error)


async def test_something_that_is_no_client_is_refused():
    with pytest.raises(PipelineError, match="takes an open mcp"):
        await mcp_tools("a command")
