// node talk.js CLIENT < SCRIPTS   Holds a conversation for each [url, steps], and prints the messages that it ends with.
// A step is [name, argument]. What matters is what the client posts, which the server at the URL sees.
import { readFileSync } from "node:fs";

const vercel = async (module, url) => {
  const { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithToolCalls } = await import(module);
  let stopAt;
  const changed = () => stopAt && JSON.stringify(state.messages).includes(stopAt) && ((stopAt = null), chat.stop());
  const state = {
    status: "ready",
    messages: [],
    pushMessage: message => (state.messages.push(message), changed()),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => ((state.messages[index] = message), changed()),
    snapshot: value => structuredClone(value),
  };
  const toolCalls = [], onToolCall = ({ toolCall }) => void toolCalls.push(toolCall.toolName);
  const chat = new (class extends AbstractChat {})({ id: "c", state, transport: new DefaultChatTransport({ api: url }), onToolCall });
  const waiting = state_ => state.messages.at(-1).parts.filter(part => part.state === state_ && !part.providerExecuted);
  return {
    messages: () => state.messages,
    load: messages => (state.messages = messages),
    say: text => chat.sendMessage({ text }),
    attach: files => chat.sendMessage({ files: files.map(([mediaType, url, filename]) => ({ type: "file", mediaType, url, filename })) }),
    stopAt: text => (stopAt = text),
    regenerate: () => chat.regenerate(),
    edit: text => chat.sendMessage({ text, messageId: state.messages[0].id }),
    go: () => chat.sendMessage(),
    resume: () => chat.resumeStream(),
    sendAutomatically: () => (chat.sendAutomaticallyWhen = lastAssistantMessageIsCompleteWithToolCalls),
    approveFirst: () => chat.addToolApprovalResponse({ id: state.messages[1].parts.find(part => part.approval).approval.id, approved: true }),
    report: () => (state.messages = [...state.messages, { status: state.status, error: state.error?.message, toolCalls }]),
    async answer({ output, error }) {
      const outcome = error ? { state: "output-error", errorText: error } : { output };
      for (const { toolCallId } of waiting("input-available")) await chat.addToolOutput({ toolCallId, ...outcome });
    },
    async approve(answers) {
      const asked = waiting("approval-requested");
      for (const [at, part] of asked.entries()) await chat.addToolApprovalResponse({ id: part.approval.id, ...answers[at] });
    },
  };
};

const agUi = async url => {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url, threadId: "thread" });
  let stopAt, resume, count = 0;
  const onMessagesChanged = ({ messages }) => {
    if (stopAt && JSON.stringify(messages).includes(stopAt)) (stopAt = null), (agent.pendingInterrupts = []), agent.abortRun();
  };
  const go = forwardedProps => agent.runAgent({ resume, forwardedProps }, { onMessagesChanged }).finally(() => (resume = undefined));
  const say = (content, props) => (agent.addMessage({ id: `typed-${count++}`, role: "user", content }), go(props));
  const part = ([mimeType, url, filename]) => ({
    type: mimeType.match(/^(image|audio|video)/)?.[0] ?? "document",
    source: url.startsWith("data:") ? { type: "data", value: url.split(",")[1], mimeType } : { type: "url", value: url, mimeType },
    metadata: { filename },
  });
  return {
    messages: () => agent.messages,
    load(messages) {
      agent.setMessages(messages);
      agent.pendingInterrupts = messages.flatMap(m => m.toolCalls ?? []).flatMap(call => call.metadata?.interrupt ?? []);
    },
    say,
    attach: files => say(files.map(part)),
    stopAt: text => (stopAt = text),
    regenerate() {
      agent.setMessages(agent.messages.slice(0, agent.messages.findLastIndex(m => m.role === "user") + 1));
      return go({ trigger: "regenerate-message" });
    },
    edit(text) {
      const messageId = agent.messages[0].id;
      agent.setMessages([]);
      return say(text, { messageId });
    },
    go,
    answer({ output, error, content }) {
      const answered = [...agent.messages, ...agent.pendingInterrupts].map(each => each.toolCallId);
      const outcome = error ? { content: "", error } : { content: content ?? (typeof output === "string" ? output : JSON.stringify(output)) };
      for (const { id, metadata } of agent.messages.flatMap(message => message.toolCalls ?? []))
        if (!answered.includes(id) && !metadata?.essessey?.providerExecuted)
          agent.addMessage({ id: `answered-${count++}`, role: "tool", toolCallId: id, ...outcome });
    },
    approve: answers => (resume = agent.pendingInterrupts.map(({ id }, at) => ({ interruptId: id, status: "resolved", payload: answers[at] }))),
  };
};

const client = process.argv[2];
const outcomes = [];
for (const [url, steps] of JSON.parse(readFileSync(0))) {
  const page = await (client === "@ag-ui/client" ? agUi(url) : vercel(client, url));
  page.sayAnyway = text => page.say(text).catch(() => {}); // for an answer that breaks off
  page.goAnyway = () => page.go().catch(() => {});
  page.reload = async () => page.load(await (await fetch(url)).json());
  let otherTab;
  page.openTab = () => (otherTab = structuredClone(page.messages()));
  page.useTab = () => page.load(otherTab);
  for (const [name, argument] of steps) await page[name](argument);
  outcomes.push(page.messages());
}
console.log(JSON.stringify(outcomes));
