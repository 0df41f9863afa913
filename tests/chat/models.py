"""A scripted model for each format. An answer is a list of ("thinking", text, signature), ("text", text) and
("call", id, name, arguments), which each function here turns into its provider's items."""

import json

import essessey_rx as rx

from .answers import chat, claude, google, gpt, item, says


def _each(answer, **writers):
    return [writers[kind](*fields) for kind, *fields in answer]


def _anthropic(answer):
    return claude(
        *_each(
            answer,
            thinking=lambda text, signature: {"type": "thinking", "thinking": text, "signature": signature},
            text=str,
            call=lambda id, name, text: {"type": "tool_use", "id": id, "name": name, "input": json.loads(text)},
        )
    )


def _bedrock(answer):
    blocks = _each(
        answer,
        thinking=lambda text, signature: (
            None,
            [{"reasoningContent": {"text": text}}, {"reasoningContent": {"signature": signature}}],
        ),
        text=lambda text: (None, [{"text": text}]),
        call=lambda id, name, text: ({"toolUse": {"toolUseId": id, "name": name}}, [{"toolUse": {"input": text}}]),
    )
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (start, deltas) in enumerate(blocks):
        events += [{"contentBlockStart": {"contentBlockIndex": index, "start": start}}] if start else []
        events += [{"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas]
        events.append({"contentBlockStop": {"contentBlockIndex": index}})
    return [*events, {"messageStop": {"stopReason": "end_turn"}}]


def _claude_through_chat(answer):
    def detail(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "format": "anthropic-claude-v1", **fields}]}

    indexes = iter(range(len(answer)))
    deltas = _each(
        answer,
        thinking=lambda text, signature: [detail(text=text), detail(signature=signature)],
        text=lambda text: [{"content": text}],
        call=lambda id, name, text: [
            {"tool_calls": [{"index": next(indexes), "id": id, "function": {"name": name, "arguments": text}}]}
        ],
    )
    return chat(*(delta for several in deltas for delta in several))


def _responses(answer):
    tag = f"{hash(str(answer)):x}"
    return gpt(
        *_each(
            answer,
            thinking=lambda text, signature: {
                "type": "reasoning",
                "id": f"rs_{tag}",
                "summary": [{"type": "summary_text", "text": text}] if text else [],
                "encrypted_content": signature,
            },
            text=lambda text: says(tag, text),
            call=lambda id, name, text: item("function_call", f"fc_{tag}{id}", call_id=id, name=name, arguments=text),
        )
    )


def _gemini(answer):
    parts = _each(
        answer,
        thinking=lambda text, signature: [
            {"text": text, "thought": True},
            {"text": "", "thought": True, "thoughtSignature": signature},
        ],
        text=lambda text: [{"text": text}],
        call=lambda id, name, text: [{"functionCall": {"id": id, "name": name, "args": json.loads(text)}}],
    )
    return google(*(part for several in parts for part in several))


def _interactions(answer):
    steps = _each(
        answer,
        thinking=lambda text, signature: {
            "type": "thought",
            "summary": [{"type": "text", "text": text}],
            "signature": signature,
        },
        text=lambda text: {"type": "model_output", "content": [{"type": "text", "text": text}]},
        call=lambda id, name, text: {"type": "function_call", "id": id, "name": name, "arguments": json.loads(text)},
    )
    events = [
        {"event_type": kind, "index": index, "step": step}
        for index, step in enumerate(steps)
        for kind in ("step.start", "step.stop")
    ]
    return [*events, {"event_type": "interaction.completed", "interaction": {"id": "i", "status": "completed"}}]


def _ollama(answer):
    messages = _each(
        answer,
        thinking=lambda text, _: {"thinking": text},
        text=lambda text: {"content": text},
        call=lambda id, name, text: {
            "tool_calls": [{"id": id, "function": {"name": name, "arguments": json.loads(text)}}]
        },
    )
    return [{"message": {"role": "assistant", **each}, "done": not each} for each in [*messages, {}]]


MODELS = {
    "anthropic": (_anthropic, rx.anthropic_messages),
    "bedrock": (_bedrock, rx.bedrock_converse),
    "openai-chat": (_claude_through_chat, rx.openai_chat),
    "openai-responses": (_responses, rx.openai_responses),
    "gemini": (_gemini, rx.gemini),
    "gemini-interactions": (_interactions, rx.gemini_interactions),
    "ollama": (_ollama, rx.ollama_chat),
}
CLAUDE_FORMATS = ("anthropic", "bedrock", "openai-chat")


def chunks_of(format, answer):
    items, operator = MODELS[format]
    return rx.from_chunks(items(answer)) | operator(rich=True)
