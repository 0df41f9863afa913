// Builds the same messages as the AI SDK's useChat, from the events of the vercel dialect.

// Each event begins a message, adds a part to the last one, or changes a part.
export function apply(messages, { type, ...event }) {
  if (type === "start") {
    // We may have this message already, as after an approval. The server replays all of it, so it starts anew.
    const known = messages.findIndex(message => message.id === event.messageId);
    if (known >= 0) messages.length = known;
    messages.push({ id: event.messageId, role: "assistant", parts: [] });
  }
  const message = messages.at(-1);
  const [kind, phase] = type.split("-");
  if (kind === "text" || kind === "reasoning") {
    if (phase === "start") message.parts.push({ type: kind, text: "" });
    if (phase === "delta") message.parts.findLast(part => part.type === kind).text += event.delta;
  }
  if (kind === "tool") applyToCall(message.parts, type, event);
  if (kind === "source") message.parts.push({ type, ...event });
  if (type === "start-step") message.parts.push({ type: "step-start" });
  if (type === "finish" || type === "abort" || type === "error") {
    // The server gives a stored message its ending in the same place.
    message.metadata = { ending: event.finishReason ?? type, errorText: event.errorText };
  }
}

function applyToCall(parts, type, { toolCallId, toolName, input, output, errorText, preliminary, approvalId }) {
  if (type === "tool-input-start") parts.push({ type: `tool-${toolName}`, toolCallId });
  const changes = {
    "tool-input-start": { state: "input-streaming" },
    "tool-input-available": { state: "input-available", input },
    "tool-input-error": { state: "output-error", rawInput: input, errorText },
    "tool-approval-request": { state: "approval-requested", approval: { id: approvalId } },
    "tool-output-available": { state: "output-available", output, preliminary }, // a preliminary one is progress
    "tool-output-error": { state: "output-error", errorText },
    "tool-output-denied": { state: "output-denied" },
  };
  Object.assign(parts.findLast(part => part.toolCallId === toolCallId), changes[type]);
}
