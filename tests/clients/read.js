// node read.js CLIENT URL...   Prints what the client makes of each stream, as JSON.
import { HttpAgent } from "@ag-ui/client";
import Anthropic from "@anthropic-ai/sdk";

const join = (parts, type, field) => parts.filter(part => part.type === type).map(part => part[field]).join("");

async function anthropic(url) {
  const client = new Anthropic({ baseURL: `${url}/anthropic`, apiKey: "none", maxRetries: 0 });
  const { content, stop_reason } = await client.messages.stream({ model: "m", max_tokens: 9, messages: [] }).finalMessage();
  return {
    text: join(content, "text", "text"),
    thinking: join(content, "thinking", "thinking"),
    calls: content.filter(block => block.type === "tool_use").map(call => [call.id, call.name, call.input]),
    results: content.filter(block => block.type === "tool_result").map(result => result.content),
    ending: stop_reason,
  };
}

const vercel = module => async url => {
  const { AbstractChat, DefaultChatTransport } = await import(module);
  const state = {
    status: "ready",
    messages: [],
    pushMessage: message => state.messages.push(message),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = message),
    snapshot: value => structuredClone(value),
  };
  let ending;
  const transport = new DefaultChatTransport({ api: `${url}/vercel` });
  const chat = new (class extends AbstractChat {})({ state, transport, onFinish: end => (ending = end.finishReason) });
  await chat.sendMessage({ text: "hi" });
  if (state.error) throw state.error;
  const parts = state.messages[1]?.parts ?? [];
  const tools = parts.filter(part => part.toolCallId);
  return {
    text: join(parts, "text", "text"),
    thinking: join(parts, "reasoning", "text"),
    calls: tools.map(call => [call.toolCallId, call.type.slice("tool-".length), call.input ?? call.rawInput]),
    results: tools.filter(call => call.state.startsWith("output")).map(call => call.output ?? call.errorText),
    ending,
  };
};

async function agUi(url) {
  let failure;
  const agent = new HttpAgent({ url: `${url}/ag-ui` });
  // This client reports RUN_ERROR to its subscriber, and does not reject.
  const { result } = await agent.runAgent({}, { onRunErrorEvent: ({ event }) => void (failure = event.message) });
  if (failure) throw new Error(failure);
  const contents = role => agent.messages.filter(message => message.role === role).map(message => message.content ?? "");
  return {
    text: contents("assistant").join(""),
    thinking: contents("reasoning").join(""),
    calls: agent.messages.flatMap(m => m.toolCalls ?? []).map(c => [c.id, c.function.name, c.function.arguments]),
    results: contents("tool"),
    ending: result?.stopReason ?? null,
  };
}

const [client, ...urls] = process.argv.slice(2);
const read = { "@anthropic-ai/sdk": anthropic, ai: vercel("ai"), ai7: vercel("ai7"), "@ag-ui/client": agUi }[client];
const outcomes = [];
for (const url of urls) outcomes.push(await read(url).catch(error => ({ error: error.message })));
console.log(JSON.stringify(outcomes));
