"""Answers as providers stream them: the recordings, and what those lack, made from the SDKs' types."""

import json
import re
from base64 import b64encode
from dataclasses import dataclass

import essessey_rx as rx
from tests.recordings import RECORDINGS

OPERATORS = {
    "anthropic": rx.anthropic_messages,
    "openai-chat": rx.openai_chat,
    "openai-responses": rx.openai_responses,
    "gemini": rx.gemini,
}
PNG = b"\x89PNG\r\n\x1a\n\xfb\xff"


def sealed(text):
    return b64encode(f"\xff>{text}".encode("latin-1")).decode()


@dataclass
class Answer:
    name: str
    format: str
    responses: list  # the items of each; the calls of all but the last have been answered
    calls: list | None = None  # a recording's, as its expected.json has them

    def source(self, number, rich, kept=None):
        return rx.from_chunks(self.responses[number][:kept]) | OPERATORS[self.format](rich=rich)


def halves(whole):
    return filter(None, [whole[: len(whole) // 2], whole[len(whole) // 2 :]])


def claude(*blocks, reason="end_turn", **ending):
    events = [{"type": "message_start", "message": {"model": "m", "content": [], "usage": {}}}]
    for index, block in enumerate(blocks):
        start = {"type": "text", "text": block} if isinstance(block, str) else dict(block)
        deltas = [{"type": "citations_delta", "citation": each} for each in start.pop("citations", ())]
        for name in ("text", "thinking"):
            deltas += [{"type": f"{name}_delta", name: half} for half in halves(start.get(name, ""))]
        if start["type"] == "thinking":
            deltas.append({"type": "signature_delta", "signature": start["signature"]})
        if "input" in start:
            deltas += [{"type": "input_json_delta", "partial_json": h} for h in halves(json.dumps(start["input"]))]
        if start["type"] == "compaction":
            deltas.append({**start, "type": "compaction_delta"})
            start = {"type": "compaction", "content": ""}
        start |= {name: type(start[name])() for name in ("text", "thinking", "signature", "input") if name in start}
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": {"stop_reason": reason, **ending}}, {"type": "message_stop"}]


def thinking(text, signature):
    return {"type": "thinking", "thinking": text, "signature": sealed(signature)}


def use(id, type="tool_use", name="weather", **more):
    return {"type": type, "id": id, "name": name, "input": {"the_city": "Oslo"}, **more}


def searched(id):
    page = {"type": "web_search_result", "url": "https://example.com/", "title": "E", "encrypted_content": sealed(id)}
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": [page]}


def search(id):
    return use(id, "server_tool_use", "web_search")


def chat(*deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    return [{"choices": [{"index": 0, **choice}]} for choice in choices]


def chat_call(index, id, **more):
    function = {"name": "weather", "arguments": '{"the_city":"Oslo"}'}
    return {"tool_calls": [{"index": index, "id": id, "type": "function", "function": function, **more}]}


def detail(type, index, **fields):
    return {"reasoning_details": [{"type": f"reasoning.{type}", "format": "v1", "index": index, **fields}]}


def gpt(*items):
    events = [{"type": "response.created", "response": {"model": "m"}}]
    for index, item in enumerate(items):
        texts = [("reasoning_summary_text", part["text"]) for part in item.get("summary", ())]
        texts += [("output_text", part["text"]) for part in item.get("content", ())]
        texts += [("function_call_arguments", item["arguments"])] if item["type"] == "function_call" else []
        added = {name: item[name] for name in ("type", "id", "call_id", "name") if name in item}
        events.append({"type": "response.output_item.added", "output_index": index, "item": added})
        events += [
            {"type": f"response.{kind}.delta", "output_index": index, "summary_index": part, "delta": half}
            for part, (kind, text) in enumerate(texts)
            for half in halves(text)
        ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return [*events, {"type": "response.completed", "response": {"status": "completed"}}]


def reasoning(id, *summary):
    parts = [{"type": "summary_text", "text": text} for text in summary]
    return {"type": "reasoning", "id": f"rs_{id}", "summary": parts, "encrypted_content": sealed(id)}


def item(type, id, **fields):
    return {"type": type, "id": id, "status": "completed", **fields}


def says(id, text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return item("message", f"msg_{id}", role="assistant", content=content, **more)


def function(id, **more):
    return item("function_call", f"fc_{id}", call_id=f"call_{id}", name="weather", arguments='{"a":1}', **more)


def google(*parts):
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    return [{"candidates": [candidate]} for candidate in [*candidates, {"finishReason": "STOP"}]]


def signed(signature, **part):
    return {**part, "thoughtSignature": sealed(signature)}


_CODE = {"type": "code_execution_20260120", "tool_id": "srvtoolu_code"}
_RAN = {"type": "code_execution_result", "stdout": "4", "stderr": "", "return_code": 0, "content": []}
_CITED = {
    "type": "web_search_result_location",
    "url": "https://example.com/",
    "title": "E",
    "cited_text": "Rain",
    "encrypted_index": sealed("index"),
}
_SHELL = {"action": {"commands": ["ls"]}, "environment": {"type": "container_reference", "container_id": "cntr_1"}}
_LISTED = [{"stdout": "a", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
_IMAGE = {"mimeType": "image/png", "data": b64encode(PNG).decode()}
CONTAINER = {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}

# "secret" is what the tests' rewriter takes out.
_MADE = {
    "anthropic/caller-and-container": [
        claude(
            "A secret plan.",
            use("srvtoolu_code", "server_tool_use", "code_execution"),
            use("toolu_coded", caller=_CODE),
            reason="tool_use",
            container=CONTAINER,
        ),
        claude({"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_code", "content": _RAN}, "It is 4."),
    ],
    "anthropic/result-in-the-next-response": [
        claude(thinking("Both.", "both"), search("srvtoolu_late"), use("toolu_early"), reason="tool_use"),
        claude(searched("srvtoolu_late"), {"type": "text", "text": "A secret rain.", "citations": [_CITED]}),
    ],
    "anthropic/pause-turn": [
        claude("Looking. ", search("srvtoolu_paused"), reason="pause_turn"),
        claude(searched("srvtoolu_paused"), "Found a secret"),
    ],
    "anthropic/parallel-searches": [
        claude(search("srvtoolu_1"), search("srvtoolu_2"), searched("srvtoolu_1"), searched("srvtoolu_2"), "Two.")
    ],
    "anthropic/compaction": [
        claude({"type": "compaction", "content": "So far.", "encrypted_content": sealed("c")}, reason="compaction"),
        claude("On we go."),
    ],
    "anthropic/empty-signed-thinking": [
        claude(thinking("", "e1"), "A secret", thinking("", "e2"), use("toolu_empty"), reason="tool_use")
    ],
    "anthropic/thinking-twice": [
        claude(
            thinking("One.", "t1"),
            thinking("Two.", "t2"),
            {"type": "redacted_thinking", "data": sealed("r")},
            thinking("Three.", "t3"),
            "Done.",
        )
    ],
    "anthropic/mcp-and-toolset": [
        claude(
            use("mcptoolu_1", "mcp_tool_use", server_name="s"),
            {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "is_error": True, "content": "No."},
            use("toolu_set", name="n" * 100, toolset_name="browser"),
            reason="tool_use",
        )
    ],
    "openai-chat/extra-content": [
        chat(
            {"content": "A sec"},
            {"content": "ret."},
            chat_call(0, "a", extra_content={"google": {"thought_signature": sealed("a")}}),
            chat_call(1, "b"),
        ),
        chat({"content": "Rain."}, {"extra_content": {"google": {"thought_signature": sealed("end")}}}),
    ],
    "openai-chat/encrypted-details": [
        chat(
            *(detail("summary", index, summary=text) for index, text in [(0, "O"), (0, "ne."), (1, "Two.")]),
            detail("encrypted", 2, data=sealed("d1"), id="rs_1"),
            {"content": "A secret"},
            chat_call(0, "c"),
            detail("encrypted", 2, data=sealed("d2"), id="c"),
        )
    ],
    "openai-chat/signed-details-twice": [
        chat(
            detail("text", 0, text="One."),
            detail("text", 0, signature=sealed("s1")),
            detail("text", 1, text="Two."),
            detail("text", 1, signature=sealed("s2")),
            {"content": "Done."},
        )
    ],
    "openai-responses/commentary-then-final": [
        gpt(
            reasoning("c", "One.", "Two."),
            says("c1", "A secret", phase="commentary"),
            says("c2", "Another secret.", phase="final_answer"),
        )
    ],
    "openai-responses/sealed-reasoning-between-calls": [
        gpt(reasoning("s1"), function("s1"), reasoning("s2"), function("s2", namespace="n", **{"async": False})),
        gpt(reasoning("s3"), reasoning("s4", "Hm."), says("s", "Done.")),
    ],
    "openai-responses/empty-commentary": [gpt(reasoning("e"), says("e", "", phase="commentary"), function("e"))],
    "openai-responses/custom-tool": [
        gpt(reasoning("t"), {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "sql", "input": "a\n"})
    ],
    "openai-responses/generated-image": [
        gpt(
            reasoning("i"),
            item("image_generation_call", "ig_1", result=_IMAGE["data"], output_format="png"),
            says("i", "A secret cat."),
        )
    ],
    "openai-responses/hosted-tools": [
        gpt(
            {"type": "compaction", "id": "cmp_1", "encrypted_content": sealed("cmp"), "created_by": "x"},
            reasoning("h1"),
            item("code_interpreter_call", "ci_1", code="1", container_id="cntr_1", outputs=None),
            reasoning("h2"),
            item("shell_call", "sh_1", call_id="call_sh", **_SHELL),
            item("shell_call_output", "sho_1", call_id="call_sh", output=_LISTED),
            says("h", "Done."),
        )
    ],
    "openai-responses/program": [
        gpt(
            reasoning("p"),
            {"type": "program", "id": "pr_1", "call_id": "call_pr", "code": "f()", "fingerprint": sealed("p")},
            function("p", caller={"type": "program", "caller_id": "call_pr"}),
        ),
        gpt(item("program_output", "po_1", call_id="call_pr", result="4"), says("p", "It is 4.")),
    ],
    "gemini/generated-image": [
        google(signed("g1", text="A secret cat:"), signed("g2", inlineData=_IMAGE), {"text": "There."})
    ],
    "gemini/signed-steps": [
        google(
            {"text": "Hm.", "thought": True},
            signed("s1", text="A sec"),
            {"text": "ret."},
            signed("s2", functionCall={"name": "mcp.weather", "args": {"the_city": "Oslo"}}),
            {"functionCall": {"name": "mcp.weather", "args": {}}},
        ),
        google({"text": "Rain. Much secret"}, signed("s3", text=".")),
    ],
    "gemini/its-own-tools": [
        google(
            signed("o1", toolCall={"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"q": "rain"}}),
            signed("o2", toolResponse={"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "response": {"a": 1}}),
            signed("o3", functionCall={"id": "f1", "name": "weather", "args": {}}),
        )
    ],
}
MADE = [Answer(name, name.partition("/")[0], responses) for name, responses in _MADE.items()]


def _recorded(recording):
    body = recording.sse
    if recording.name == "anthropic/web-search-citations":  # its publisher blanked the id in the result alone
        call = re.search(rb'"srvtoolu_\w+"', body)[0]
        body = re.sub(rb'(?<="tool_use_id":)"\w+"', call, body)
    events = body | rx.decode_sse()
    items = [json.loads(event.data) for event in events if event.data != b"[DONE]"]
    if "error" not in recording.expected and recording.format == "openai-chat":
        items.append(rx.Event("message", b"[DONE]"))
    return Answer(recording.name, recording.format, [items], recording.expected["tool_calls"])


_OURS = [recording for recording in RECORDINGS if recording.format in OPERATORS]
WHOLE = MADE + [_recorded(recording) for recording in _OURS if "error" not in recording.expected]
FAILED = [_recorded(recording) for recording in _OURS if "error" in recording.expected]
NAMED = {answer.name: answer for answer in WHOLE + FAILED}
