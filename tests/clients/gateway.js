// node gateway.js API < TALKS   For each [url, stream], holds a conversation with a tool, and prints what came of it.
import { readFileSync } from "node:fs";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const settings = { apiKey: "none", maxRetries: 0 }, model = "anthropic.m";

// Each adds an answer and its results to the messages, and gives its text if it is final.
const apis = {
  async anthropic(url, stream, messages, weather) {
    const api = new Anthropic({ baseURL: url, ...settings }).messages, thinking = { type: "enabled", budget_tokens: 2000 };
    const body = { model, max_tokens: 4000, thinking, messages, tools: [{ name: "weather", input_schema: parameters }] };
    const { content, stop_reason } = await (stream ? api.stream(body).finalMessage() : api.create(body));
    messages.push({ role: "assistant", content });
    if (stop_reason !== "tool_use") return content.at(-1).text;
    const calls = content.filter(block => block.type === "tool_use");
    messages.push({ role: "user", content: calls.map(call => ({ type: "tool_result", tool_use_id: call.id, content: weather(call.input) })) });
  },
  async chat(url, stream, messages, weather) {
    const api = new OpenAI({ baseURL: `${url}/v1`, ...settings }).chat.completions;
    const body = { model, reasoning_effort: "low", messages, tools: [{ type: "function", function: { name: "weather", parameters } }] };
    const [{ message, finish_reason }] = (await (stream ? api.stream(body).finalChatCompletion() : api.create(body))).choices;
    messages.push(message);
    for (const call of message.tool_calls ?? [])
      messages.push({ role: "tool", tool_call_id: call.id, content: weather(JSON.parse(call.function.arguments)) });
    if (finish_reason === "stop") return message.content;
  },
  async responses(url, stream, input, weather) {
    const api = new OpenAI({ baseURL: `${url}/v1`, ...settings }).responses;
    const body = { model, reasoning: { effort: "low" }, store: false, input, tools: [{ type: "function", name: "weather", parameters, strict: false }] };
    const { output } = await (stream ? api.stream(body).finalResponse() : api.create(body));
    const calls = output.filter(item => item.type === "function_call");
    input.push(...output, ...calls.map(call => ({ type: "function_call_output", call_id: call.call_id, output: weather(JSON.parse(call.arguments)) })));
    if (!calls.length) return output.at(-1).content[0].text;
  },
};

const outcomes = [];
for (const [url, stream] of JSON.parse(readFileSync(0, "utf8"))) {
  const messages = [], cities = [], answers = [], weather = ({ city }) => (cities.push(city), `${city}: 4 C`);
  for (const content of ["What should I pack?", "Thanks"]) {
    let text;
    messages.push({ role: "user", content });
    while (!text && messages.length < 30) text = await apis[process.argv[2]](url, stream, messages, weather);
    answers.push(text);
  }
  outcomes.push({ cities, answers });
}
console.log(JSON.stringify(outcomes));
