import json
from contextlib import suppress
from copy import deepcopy

import ollama
import pytest
from anthropic.types import ToolParam
from google.genai import interactions
from jsonschema import Draft202012Validator
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam

from essessey_rx import PipelineError
from essessey_rx._formats._base.tools import portable_names
from essessey_rx._formats.table import REQUEST_WRITERS
from essessey_rx.aio import Tool
from essessey_rx.chat import read_chat, to_tools
from tests.formats.providers.local import QUIET, local_provider

from .rules import fits
from .schemas import TOOLS

TRIP = {"route": {"stop": {"city": "Oslo"}, "branches": [{"stop": {"city": "Bergen", "nights": 2}}]}, "seat": "aisle"}


@pytest.fixture
def local(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    with local_provider() as local:
        yield local.gives_json({})


def schemas_in(value):
    if isinstance(value, list):
        return [schema for each in value for schema in schemas_in(each)]
    if not isinstance(value, dict):
        return []
    return [value] if value.get("type") == "object" else schemas_in(list(value.values()))


@pytest.mark.parametrize(
    ("format", "sdk_type"),
    [
        ("anthropic", ToolParam),
        ("openai-chat", ChatCompletionFunctionToolParam),
        ("openai-responses", FunctionToolParam),
    ],
)
def test_they_fit_the_sdks_types(format, sdk_type):
    assert [fits(tool, sdk_type) for tool in to_tools(TOOLS, format)] == [True] * len(TOOLS)
    assert not fits(to_tools(TOOLS, format)[0] | {"other": 1}, sdk_type)


def test_googles_sdk_validates_them_and_sends_the_schemas_whole(local):
    tools = to_tools(TOOLS, "gemini")
    with local.genai() as client:
        client.models.generate_content(model="m", contents="Hi", config={"tools": tools})
    assert schemas_in(local.requests[0]["tools"]) == schemas_in(tools)
    for tool in to_tools(TOOLS, "gemini-interactions"):
        assert interactions.Function.model_validate(tool).model_dump(exclude_none=True) == tool


def test_boto3_validates_them_and_sends_them_whole(local):
    tools = to_tools(TOOLS, "bedrock")
    local.boto3().converse(modelId="m", messages=[], toolConfig={"tools": tools})
    assert local.requests[0]["toolConfig"]["tools"] == tools


def test_what_ollamas_sdk_would_drop_is_still_said(local):
    with suppress(ValueError), ollama.Client(local.url) as client:  # the answer is empty
        client.chat("m", [], tools=to_tools(TOOLS, "ollama"))
    schema = local.requests[0]["tools"][0]["function"]["parameters"]
    sent = schema["properties"]
    assert sent["seat"] == sent["back"] == {"type": "string", "enum": ["window", "aisle"]}
    assert sent["note"] == {"type": "string", "description": "For the crew"}
    rules = json.loads(sent["route"]["description"].partition("JSON Schema: ")[2])
    assert (sent["route"]["type"], rules["required"]) == ("object", ["stop"])
    assert rules["properties"]["stop"] == {"$ref": "#/$defs/Stop"} and "Stop" in schema["$defs"]


@pytest.mark.parametrize("format", REQUEST_WRITERS)
def test_each_schema_is_a_plain_object_that_still_tells_good_arguments_from_bad(format):
    before = deepcopy([tool.parameters for tool in TOOLS.values()])
    book, now, find, route = schemas = schemas_in(to_tools(TOOLS, format))
    for schema in schemas:
        Draft202012Validator.check_schema(schema)
        assert not {"$ref", "oneOf", "anyOf", "allOf"} & schema.keys()
    is_valid = Draft202012Validator(book).is_valid
    assert is_valid(TRIP) and Draft202012Validator(route).is_valid(TRIP["route"])
    assert not is_valid(TRIP | {"seat": "roof"}) and not is_valid(TRIP | {"route": TRIP["route"] | {"branches": [{}]}})
    assert (now["properties"], book["properties"]["position"]["items"]) == ({}, {})
    assert find["properties"].keys() == {"id", "email"} and '"oneOf"' in find["description"]
    assert [tool.parameters for tool in TOOLS.values()] == before
    assert to_tools({}, format) == []


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_a_clients_own_tools_can_be_declared(dialect):
    chat = read_chat({"messages": [], "tools": to_tools(TOOLS, dialect)}, dialect)
    tools = {t["name"]: Tool(client=True, description=t["description"], parameters=t["parameters"]) for t in chat.tools}
    assert to_tools(tools, "anthropic") == to_tools(TOOLS, "anthropic")


@pytest.mark.parametrize(
    ("name", "refused_by"),
    [
        ("files.read", {"anthropic", "bedrock", "openai-chat", "openai-responses"}),
        ("2fa", {"gemini", "gemini-interactions"}),
        ("a" * 65, {"bedrock", "openai-chat", "openai-responses"}),
        ("", set(REQUEST_WRITERS)),
    ],
)
def test_a_name_that_a_format_would_refuse_is_an_error(name, refused_by):
    refused = set()
    for format in REQUEST_WRITERS:
        try:
            to_tools({name: TOOLS["now"]}, format)
        except PipelineError as error:
            assert f"{format} would refuse the tool name {name!r}" in str(error)
            refused.add(format)
    assert refused == refused_by


@pytest.mark.parametrize(
    ("tools", "format", "problem"),
    [
        ({"f": dict}, "anthropic", "'f' has no schema. Write Tool.typed"),
        ({"f": Tool(client=True)}, "anthropic", "'f' has no schema"),
        ({"f": Tool(dict, parameters={"type": "string"})}, "anthropic", "'f' is not that of an object"),
        ([TOOLS["now"]], "anthropic", "tools must map names"),
        (TOOLS, "langchain", "cannot write 'langchain'. Choose one of: anthropic"),
    ],
)
def test_misuse_is_refused(tools, format, problem):
    with pytest.raises(PipelineError, match=problem):
        to_tools(tools, format)


def test_portable_names_are_distinct_and_taken_by_every_format():
    names = ["a.b", "a b", "a_b", "2fa", "", "é", "-x", "n" * 70 + "1", "n" * 70 + "2", "ok"]
    mapped = portable_names(names)
    assert (mapped["a_b"], mapped["ok"], mapped["2fa"], len(set(mapped.values()))) == ("a_b", "ok", "_2fa", len(names))
    assert all(writer.TOOL_NAME.fullmatch(name) for writer in REQUEST_WRITERS.values() for name in mapped.values())


def test_choices_at_the_top_still_allow_each_choice():
    first = {"properties": {"k": {"const": "a"}, "n": {"type": "integer"}}}
    second = {"properties": {"k": {"const": "b"}, "m": {"$ref": "#/oneOf/0/properties/n"}}}
    schema = {"oneOf": [first, second, {"properties": []}], "allOf": [{"required": ["k"]}]}
    [tool] = to_tools({"f": Tool(client=True, parameters=schema)}, "anthropic")
    values = [{"k": "a"}, {"k": "b", "m": 1}, {"k": "c"}, {"k": "b", "m": "one"}, {}]
    assert [*map(Draft202012Validator(tool["input_schema"]).is_valid, values)] == [True, True, False, False, False]
