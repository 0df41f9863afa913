// The page keeps and posts the same messages as the AI SDK's useChat, and reads the vercel dialect.
const [form, main, status, stop] = ["form", "main", "#status", "#stop"].map(name => document.querySelector(name));
const ENDINGS = {
  "stop": "Finished",
  "tool-calls": "Waiting for your approval",
  "abort": "Stopped",
  "error": "The answer failed.",
  "unknown": "This chat is no longer available.",
};
const UNREACHABLE = "The server cannot be reached. Try again.";
const id = location.hash.slice(1) || crypto.randomUUID();
let messages = [], isBusy = false, events, posting;

// Drawing. Model text goes in through textContent only, so it stays text.

function element(parent, tag, className, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

function drawPart(article, part, canAnswer) {
  if (part.text) element(article, "div", part.type, part.text.trim());
  if (part.toolCallId) drawTool(article, part, canAnswer);
  if (part.sourceId) {
    const source = element(article, "div", "source"), isLink = /^https?:\/\//i.test(part.url);
    const title = element(source, isLink ? "a" : "span", "", part.title || part.url);
    if (isLink) Object.assign(title, { href: part.url, target: "_blank", rel: "noreferrer" });
  }
}

function drawTool(article, part, canAnswer) {
  const words = value => (typeof value === "string" ? value : JSON.stringify(value) ?? "");
  const failure = part.state === "output-denied" ? "You denied this." : part.errorText;
  const isDone = part.state === "output-available" && !part.preliminary;
  const card = element(article, "div", `tool ${failure ? "failed" : isDone ? "done" : ""}`);
  element(card, "code", "", `${part.type.slice("tool-".length)} ${words(part.input)}`);
  element(card, "div", "output", failure ?? words(part.output));
  if (part.state !== "approval-requested" || !canAnswer) return;
  element(card, "button", "allow", "Allow").onclick = () => answer(part, true);
  element(card, "button", "deny", "Deny").onclick = () => answer(part, false);
}

// Draws the messages from this one on. The page follows a growing answer unless the reader has scrolled up.
function draw(from = 0) {
  const isAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  while (main.children.length > from) main.lastChild.remove();
  for (const message of messages.slice(from)) {
    const article = element(main, "article", message.role);
    for (const part of message.parts) drawPart(article, part, !isBusy && message === messages.at(-1));
  }
  if (isAtEnd) main.scrollTop = main.scrollHeight;
}

function show(text, busy = false) {
  [status.textContent, isBusy, stop.disabled] = [text, busy, !busy];
  for (const button of document.querySelectorAll("#send, nav button")) button.disabled = busy;
  if (!busy) events?.close();
  draw();
}

const showEnding = ending => show(ENDINGS[ending] ?? "Cut short");

// Reading. Each event adds a part to the last message, or changes one.

function apply({ type, ...event }) {
  // After an approval, the stream has the id of the message that it continues.
  if (type === "start" && messages.at(-1)?.id !== event.messageId)
    messages.push({ id: event.messageId, role: "assistant", parts: [] });
  const { parts } = messages.at(-1), { toolCallId, providerMetadata, input, errorText } = event;
  const [kind, phase] = type.split("-");
  const update = fields => Object.assign(parts.findLast(part => part.toolCallId === toolCallId) ?? {}, fields);
  if (kind === "text" || kind === "reasoning") {
    if (phase === "start") parts.push({ type: kind, text: "" });
    const part = parts.findLast(part => part.type === kind);
    Object.assign(part, { text: part.text + (event.delta ?? ""), providerMetadata });
  }
  if (kind === "source" || kind === "data") parts.push({ type, ...event });
  if (type === "start-step") parts.push({ type: "step-start" });
  if (type === "tool-input-start") parts.push({ type: `tool-${event.toolName}`, toolCallId, state: "input-streaming" });
  if (type === "tool-input-available") update({ state: "input-available", input, callProviderMetadata: providerMetadata });
  if (type === "tool-input-error") update({ state: "output-error", rawInput: input, errorText });
  if (type === "tool-approval-request") update({ state: "approval-requested", approval: { id: event.approvalId } });
  if (kind === "tool" && phase === "output") update({ state: type.slice("tool-".length), preliminary: false, ...event });
  draw(messages.length - 1);
  if (type === "finish" || type === "abort" || type === "error") showEnding(event.finishReason ?? type);
}

// The stream is replayed from its start. After a cut, EventSource resumes by itself.
function follow() {
  show("Answering…", true);
  events = new EventSource(`streams/${encodeURIComponent(id)}`);
  events.onopen = () => show("Answering…", true);
  events.onmessage = ({ data }) => apply(JSON.parse(data));
  events.onerror = () =>
    events.readyState === EventSource.CLOSED ? show("This answer is no longer available.") : show("Reconnecting…", true);
}

// Sending.

async function request(method, path, body) {
  const options = { method, headers: { "content-type": "application/json" }, signal: AbortSignal.timeout(10_000) };
  const response = await fetch(path, { ...options, body: JSON.stringify(body) }).catch(() => null);
  const result = await response?.json().catch(() => null);
  if (response?.ok && result) return result;
  show(result?.detail ?? UNREACHABLE);
}

// If the server does not take the messages, `undo` puts the page back as it was.
function post(undo) {
  show("Sending…", true);
  main.scrollTop = main.scrollHeight;
  history.replaceState(null, "", `#${id}`);
  posting = request("POST", "chats", { id, messages }).then(started => (started ? follow() : (undo(), draw())));
}

function ask(text) {
  if (isBusy || !text.trim()) return;
  messages.push({ id: crypto.randomUUID(), role: "user", parts: [{ type: "text", text }] });
  form.prompt.value = "";
  post(() => (messages.pop(), (form.prompt.value = text)));
}

function answer(part, approved) {
  Object.assign(part, { state: "approval-responded", approval: { id: part.approval.id, approved } });
  if (messages.at(-1).parts.some(other => other.state === "approval-requested")) return draw();
  post(() => (part.state = "approval-requested"));
}

form.onsubmit = event => (event.preventDefault(), ask(form.prompt.value));
for (const button of document.querySelectorAll("nav button")) button.onclick = () => ask(button.value);
stop.onclick = async () => {
  await posting; // until then there is no stream to stop
  if (isBusy) await request("DELETE", `streams/${encodeURIComponent(id)}`);
};
addEventListener("hashchange", () => location.reload());

// The chat's id is in the address, so a reload finds it again.
if (location.hash) {
  show("Loading…", true);
  const chat = await request("GET", `chats/${encodeURIComponent(id)}`);
  messages = chat?.messages ?? [];
  if (chat?.ending === "running") follow();
  else if (chat) showEnding(chat.ending);
  else {
    show("The server cannot be reached. Reload to try again.", true); // a question now would replace the chat
    stop.disabled = true;
  }
}
