// node read.js CLIENT URL...   Prints what the client makes of each stream, as JSON.
import { HttpAgent } from "@ag-ui/client";
import { createAnthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

// A client that only warns has complained all the same.
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

const join = (parts, type, field) => parts.filter(part => part.type === type).map(part => part[field]).join("");

async function anthropic(url) {
  const client = new Anthropic({ baseURL: `${url}/anthropic`, apiKey: "none", maxRetries: 0 });
  const { content, stop_reason, usage } = await client.messages.stream({ model: "m", max_tokens: 9, messages: [] }).finalMessage();
  return {
    text: join(content, "text", "text"),
    thinking: join(content, "thinking", "thinking"),
    calls: content.filter(block => block.type === "tool_use").map(call => [call.id, call.name, call.input]),
    results: content.filter(block => block.type === "tool_result").map(result => result.content),
    ending: stop_reason,
    message: content,
    usage,
  };
}

async function aiSdkAnthropic(url) {
  const model = createAnthropic({ baseURL: `${url}/anthropic/v1`, apiKey: "none" })("claude-opus-4-6");
  const { stream } = await model.doStream({ prompt: [{ role: "user", content: [{ type: "text", text: "hi" }] }] });
  const parts = [];
  for await (const part of stream) {
    if (part.type === "error") throw new Error(part.error.message);
    parts.push(part);
  }
  const { finishReason, usage } = parts.at(-1);
  return {
    text: join(parts, "text-delta", "delta"),
    thinking: join(parts, "reasoning-delta", "delta"),
    calls: parts.filter(p => p.type === "tool-call" && !p.providerExecuted).map(p => [p.toolCallId, p.toolName, p.input]),
    ending: finishReason.raw,
    message: parts,
    usage,
  };
}

async function openai(url) {
  const client = new OpenAI({ baseURL: `${url}/openai-chat`, apiKey: "none", maxRetries: 0 });
  const stream = client.chat.completions.stream({ model: "m", messages: [] });
  let thinking = "";
  stream.on("chunk", chunk => (thinking += chunk.choices[0].delta.reasoning_content ?? ""));
  const { choices, usage } = await stream.finalChatCompletion();
  const [{ message, finish_reason }] = choices;
  const calls = (message.tool_calls ?? []).map(call => [call.id, call.function.name, call.function.arguments]);
  return { text: message.content ?? "", thinking, calls, ending: finish_reason, message, usage };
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
  const tools = parts.filter(part => part.toolCallId && !part.providerExecuted);
  return {
    text: join(parts, "text", "text"),
    thinking: join(parts, "reasoning", "text"),
    calls: tools.map(call => [call.toolCallId, call.type.slice("tool-".length), call.input ?? call.rawInput]),
    results: tools.filter(call => call.state.startsWith("output")).map(call => call.output ?? call.errorText),
    ending,
    message: parts,
    ran: parts.filter(part => part.providerExecuted).map(part => [part.toolCallId, part.state]),
    metadata: state.messages[1]?.metadata,
    usage: state.messages[1]?.metadata?.usage,
  };
};

async function agUi(url) {
  let failure, finished, pending;
  const custom = [];
  const agent = new HttpAgent({ url: `${url}/ag-ui` });
  const subscriber = {
    // This client reports RUN_ERROR to its subscriber, and does not reject.
    onRunErrorEvent: ({ event }) => void (failure = event.message),
    onRunFinishedEvent: end => void ([finished, pending] = [end.event, end.pendingToolCallIds]),
    onCustomEvent: ({ event }) => void custom.push([event.name, event.value]),
  };
  const { result } = await agent.runAgent({}, subscriber);
  const calls = agent.messages.flatMap(message => message.toolCalls ?? []);
  const isTheProviders = call => call.metadata?.essessey?.providerExecuted;
  if (failure) throw new Error(failure);
  const contents = role => agent.messages.filter(message => message.role === role).map(message => message.content ?? "");
  return {
    text: contents("assistant").join(""),
    thinking: contents("reasoning").join(""),
    calls: calls.filter(call => !isTheProviders(call)).map(c => [c.id, c.function.name, c.function.arguments]),
    results: contents("tool"),
    ending: result?.stopReason ?? null,
    message: agent.messages,
    ran: calls.filter(isTheProviders).map(call => [call.id]),
    ...{ custom, pending, outcome: finished.outcome, metadata: finished.metadata, usage: finished.usage },
  };
}

const [client, ...urls] = process.argv.slice(2);
const readers = { "@anthropic-ai/sdk": anthropic, "@ai-sdk/anthropic": aiSdkAnthropic, "openai for Node": openai };
const read = { ...readers, ai: vercel("ai"), ai7: vercel("ai7"), "@ag-ui/client": agUi }[client];
const outcomes = [];
for (const url of urls) {
  outcomes.push({ ...(await read(url).catch(error => ({ error: error.message }))), warnings });
  warnings = [];
}
console.log(JSON.stringify(outcomes));
