"""The model of gateway.py when it has no real one. It calls a tool, if there is one, and tells what that gave."""

import json

from essessey_rx import Finish, Thinking, ToolCallDelta, Turn

SAMPLES = {
    "string": "echo hello",
    "integer": 1,
    "number": 1,
    "boolean": False,
    "array": ["echo", "hello"],
    "object": {},
}


def answer(request):
    last = request.history[-1] if request.history else None
    tools = [tool for tool in request.tools if "parameters" in tool and request.tool_choice != "none"]
    if isinstance(last, Turn):
        chunks = ["The tool gave: ", *(block.text for block in last.blocks if block.type == "tool_result")]
    elif tools:
        # A coding agent really runs the call, so its shell is the choice: "echo hello" is harmless there.
        tool = next(
            (tool for tool in tools if {"cmd", "command"} & {*tool["parameters"].get("required", ())}), tools[0]
        )
        arguments = json.dumps(sample_of(tool["parameters"]))
        chunks = [Thinking("A tool can help."), ToolCallDelta(0, name=tool["name"])]
        chunks += [ToolCallDelta(0, arguments[at : at + 4]) for at in range(0, len(arguments), 4)]
    else:
        chunks = ["Hello ", "from the ", "scripted model."]
    return [*chunks, Finish(input_tokens=len(request.history), output_tokens=len(chunks))]


def sample_of(schema):
    properties = schema.get("properties", {})
    return {name: SAMPLES.get(str(properties.get(name, {}).get("type"))) for name in schema.get("required", ())}
