// node converse.js CLIENT URL FOLDER STEPS   Holds a conversation with tests/chat/fresh_server.py, and prints it as JSON.
// A step is {ask, file?, stopAt?}, {edit} or {regenerate}. With `reload`, a new client takes over after each response.
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { HttpAgent } from "@ag-ui/client";
import { MessageSchema } from "@ag-ui/core/schemas";

const [name, url, folder, steps] = process.argv.slice(2);
const PLACE = "Bergen", REASON = "Too much.";
const isAllowed = input => input.amount < 250;
const processes = [], progress = new Set();

async function watchedFetch(address, options) {
  const response = await fetch(address, options);
  processes.push(response.headers.get("x-process"));
  return response;
}

async function recordOf(id) {
  while (!existsSync(`${folder}/${id}.json`)) await sleep(10);
  return JSON.parse(readFileSync(`${folder}/${id}.json`));
}

async function vercel(messages) {
  const ai = await import(name);
  if (messages.length) await ai.validateUIMessages({ messages });
  let finish, stopAt;
  const state = {
    status: "ready",
    messages,
    pushMessage: message => state.replaceMessage(state.messages.length, message),
    popMessage: () => state.messages.pop(),
    snapshot: value => structuredClone(value),
    replaceMessage(index, message) {
      state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
      for (const part of message.parts) if (part.preliminary) progress.add(JSON.stringify(part.output));
      const last = message.parts.at(-1);
      if (stopAt === "arguments" ? last?.input?.amount : stopAt === "progress" && last?.preliminary) chat.stop();
    },
  };
  const chat = new (class extends ai.AbstractChat {})({
    id: "thread",
    state,
    transport: new ai.DefaultChatTransport({ api: `${url}/vercel`, fetch: watchedFetch }),
    sendAutomaticallyWhen: chat =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(chat) || ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
    onFinish: () => finish(),
  });
  async function response(action) {
    await Promise.all([new Promise(resolve => (finish = resolve)), action()]);
    if (state.error) throw state.error;
  }
  const waiting = () => chat.lastMessage.parts.filter(part => ["input-available", "approval-requested"].includes(part.state));
  const answer = ({ approval, input, toolCallId }) =>
    approval
      ? chat.addToolApprovalResponse({ id: approval.id, approved: isAllowed(input), reason: isAllowed(input) ? undefined : REASON })
      : chat.addToolOutput({ tool: "locate", toolCallId, output: PLACE });
  return {
    messages: () => chat.messages,
    isAwaited: () => waiting().length > 0,
    answer: () => response(async () => { for (const part of waiting()) await answer(part); }),
    regenerate: () => response(() => chat.regenerate()),
    edit: text => response(() => chat.sendMessage({ text, messageId: chat.messages.findLast(m => m.role === "user").id })),
    ask(text, file, stop) {
      stopAt = stop;
      const files = file && [{ type: "file", mediaType: "image/png", filename: "a.png", url: `data:image/png;base64,${file}` }];
      return response(() => chat.sendMessage({ text, files }));
    },
  };
}

async function agUi(messages) {
  const initialMessages = messages.map(message => MessageSchema.parse(message));
  const agent = new HttpAgent({ url: `${url}/ag-ui`, threadId: "thread", initialMessages, fetch: watchedFetch });
  const calls = () => agent.messages.flatMap(message => message.toolCalls ?? []);
  agent.pendingInterrupts = calls().flatMap(call => call.metadata?.interrupt ?? []);
  async function run(parameters, stopAt) {
    let failure, isStopped;
    const stop = () => { isStopped = true; agent.abortRun(); };
    await agent.runAgent(parameters, {
      onRunErrorEvent: ({ event }) => void (failure = event.message),
      onToolCallArgsEvent: ({ event }) => void (stopAt === "arguments" && event.delta === "5" && stop()),
      onActivitySnapshotEvent({ event }) {
        progress.add(JSON.stringify(event.content.value));
        if (stopAt === "progress") stop();
      },
    });
    if (failure && !isStopped) throw new Error(failure);
  }
  const waiting = () => calls().filter(call => call.function.name === "locate" && !agent.messages.some(m => m.toolCallId === call.id));
  const lastQuestion = () => agent.messages.findLastIndex(message => message.role === "user");
  function ask(text, file, stopAt) {
    const image = { type: "image", source: { type: "data", value: file, mimeType: "image/png" } };
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content: file ? [image, { type: "text", text }] : text });
    return run({}, stopAt);
  }
  return {
    messages: () => agent.messages,
    isAwaited: () => waiting().length + agent.pendingInterrupts.length > 0,
    answer() {
      for (const call of waiting()) agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: call.id, content: PLACE });
      const resume = agent.pendingInterrupts.map(({ id, toolCallId }) => {
        const approved = isAllowed(JSON.parse(calls().find(call => call.id === toolCallId).function.arguments));
        return { interruptId: id, status: "resolved", payload: approved ? { approved } : { approved, reason: REASON } };
      });
      return run(resume.length ? { resume } : {});
    },
    regenerate() {
      agent.setMessages(agent.messages.slice(0, lastQuestion() + 1));
      return run({});
    },
    edit(text) {
      agent.setMessages(agent.messages.slice(0, lastQuestion()));
      return ask(text);
    },
    ask,
  };
}

const open = name === "@ag-ui/client" ? agUi : vercel;
const requests = [];
let client = await open([]);

async function afterResponse(reload) {
  const record = await recordOf(processes.at(-1));
  requests.push({ ...record, had: structuredClone(client.messages()) });
  if (reload) client = await open(record.stored);
}

for (const step of JSON.parse(steps)) {
  if (step.ask) await client.ask(step.ask, step.file, step.stopAt);
  else await (step.edit ? client.edit(step.edit) : client.regenerate());
  await afterResponse(step.reload);
  while (!step.stopAt && client.isAwaited()) {
    await client.answer();
    await afterResponse(step.reload);
  }
}
console.log(JSON.stringify({ requests, processes, progress: [...progress] }));
