"""What a raw response holds, added up with none of the library's code, and the same outline of a request."""

import json
from itertools import pairwise

from .rules import Issued, signature_of


def _parsed(arguments):
    try:
        return json.loads(arguments) or {}
    except ValueError:
        return {}


def _anthropic_blocks(items):
    blocks = {}
    for event in items:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            block, delta = blocks[event["index"]], dict(event["delta"])
            if delta.pop("type") == "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta.pop("citation")]
            block.update({name: (block.get(name) or "") + piece for name, piece in delta.items()})
    for block in blocks.values():
        if "partial_json" in block:
            block["input"] = _parsed(block.pop("partial_json"))
    return list(blocks.values())


def _output_items(items):
    done = {event["output_index"]: event["item"] for event in items if event["type"] == "response.output_item.done"}
    return [done[index] for index in sorted(done)]


def _gemini_parts(items):
    return [part for i in items for c in i.get("candidates", ()) for part in c.get("content", {}).get("parts", ())]


def _deltas(items):
    choices = [choice for item in items if isinstance(item, dict) for choice in item["choices"]]
    return [choice.get("delta") or {} for choice in choices if not choice.get("index")]


def issued_in(answers):
    issued = Issued()
    for answer in answers:
        for items in answer.responses:
            if answer.format == "anthropic":
                issued.thinking |= {b["signature"]: b["thinking"] for b in _anthropic_blocks(items) if "thinking" in b}
            elif answer.format == "openai-responses":
                pairs = pairwise([*_output_items(items), {"id": None}])
                issued.followers |= {one["id"]: other["id"] for one, other in pairs if one["type"] == "reasoning"}
            elif answer.format == "gemini":
                issued.signatures |= {signature_of(p.get("thoughtSignature", "")) for p in _gemini_parts(items)}
    return issued


def _anthropic(blocks, _):
    outline = []
    for block in blocks:
        if block["type"] != "text":
            outline.append({name: value for name, value in block.items() if value is not None})
        elif outline and "text" in outline[-1]:
            outline[-1]["text"] += block["text"]
            outline[-1]["citations"] += block.get("citations") or []
        else:
            outline.append({"text": block["text"], "citations": [*(block.get("citations") or ())]})
    return [block for block in outline if block.get("text", "x").strip()]


def _responses(items, exact):
    """A client has the text of an item, and not its parts."""
    outline = []
    for item in items:
        item = {name: value for name, value in item.items() if name != "created_by" and value is not None}
        if "arguments" in item:
            item["arguments"] = _parsed(item["arguments"])
        if isinstance(item.get("content"), list) and item["type"] == "message" and not exact:
            item["content"] = "".join(part.get("text") or part.get("refusal", "") for part in item["content"])
        outline.append(item)
    return outline


def _gemini(parts, exact):
    """Text is joined up to each signature. A client does not know where in a text its signature was."""
    outline = []
    for part in parts:
        signatures = [signature_of(part["thoughtSignature"])] if "thoughtSignature" in part else []
        part = {name: value for name, value in part.items() if name != "thoughtSignature"} | {"signed": signatures}
        last = outline[-1] if outline else {}
        is_more = "text" in part and "text" in last and part.get("thought") == last.get("thought")
        if is_more and not (exact and (signatures or last["signed"])):
            last.update(text=last["text"] + part["text"], signed=last["signed"] + signatures)
        elif "inlineData" in part:
            outline.append(part | {"inlineData": signature_of(part["inlineData"]["data"])})
        elif "functionCall" not in part or "name" in part["functionCall"]:
            outline += [part] if part.get("text") != "" or signatures else []
    return outline


def _chat_message(items, calls):
    message, details, fragments = {}, [], []
    for delta in _deltas(items):
        content = delta.get("content") or delta.get("refusal") or ""
        for part in content if isinstance(content, list) else [{"text": content}]:
            name = "thinking" if "thinking" in part else "content"
            message[name] = message.get(name, "") + "".join(each["text"] for each in part.get("thinking", [part]))
        for name in ("reasoning_content", "reasoning"):
            message[name] = message.get(name, "") + (delta.get(name) or "")
        for detail in delta.get("reasoning_details") or ():
            if not details or "data" in detail or detail["index"] != details[-1]["index"]:
                details.append({})
            texts = {name: details[-1].get(name, "") + detail[name] for name in ("text", "summary") if name in detail}
            details[-1] |= detail | texts
        fragments += delta.get("tool_calls") or ()
        message["extra_content"] = delta.get("extra_content") or message.get("extra_content")
    if calls is None:
        calls = [{**call, **call["function"], "input": _parsed(call["function"]["arguments"])} for call in fragments]
    message["tool_calls"] = [(call["id"], call["name"], call["input"], call.get("extra_content")) for call in calls]
    return {name: value for name, value in (message | {"reasoning_details": details}).items() if value}


def _chat_request(message):
    calls = [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]), call.get("extra_content"))
        for call in message.get("tool_calls", ())
    ]
    message = message | {"role": None, "tool_calls": calls}
    if isinstance(message["content"], list):
        thought, text = message["content"]
        message |= {"thinking": thought["thinking"][0]["text"], "content": text["text"]}
    return {name: value for name, value in message.items() if value}


def said_in_stream(answer, exact):
    if answer.format == "openai-chat":
        return [_chat_message(items, answer.calls) for items in answer.responses]
    read, outline = {
        "anthropic": (_anthropic_blocks, _anthropic),
        "openai-responses": (_output_items, _responses),
        "gemini": (_gemini_parts, _gemini),
    }[answer.format]
    said = outline([each for items in answer.responses for each in read(items)], exact)
    for part, call in zip([part for part in said if "functionCall" in part], answer.calls or (), strict=False):
        part["functionCall"] = {"name": call["name"], "args": call["input"]} | (
            {"id": call["id"]} if call["id"] else {}
        )
    return said


def said_in_request(format, messages, exact):
    if format == "openai-responses":
        is_result = ("function_call_output", "custom_tool_call_output")
        theirs = [m for m in messages if m.get("role") != "user" and m["type"] not in is_result]
        return _responses(theirs, exact)
    theirs = [message for message in messages if message["role"] in ("assistant", "model")]
    if format == "openai-chat":
        return [_chat_request(message) for message in theirs]
    if format == "gemini":
        return _gemini([part for content in theirs for part in content["parts"]], exact)
    return _anthropic([block for message in theirs for block in message["content"]], exact)
