// Talks to the server, which holds the chat. The page has only a copy, and loads it again whenever it is in doubt.
import { draw, scrollToEnd, setText } from "./chat_draw.js";
import { apply } from "./chat_events.js";

const [form, input, status, notice, stop] = ["form", "input", "#status", "#notice", "#stop"].map(
  selector => document.querySelector(selector),
);
const ENDINGS = {
  "stop": "Finished",
  "tool-calls": "Waiting for your approval",
  "abort": "Stopped",
  "error": "The answer failed.",
};
const id = location.hash.slice(1) || crypto.randomUUID();
const [chatPath, streamPath] = [`chats/${encodeURIComponent(id)}`, `streams/${encodeURIComponent(id)}`];
let messages = [];
let phase = "idle"; // or "loading", "sending" or "answering"
let posting; // the last post's request

// Showing.

function show(newPhase, text) {
  phase = newPhase;
  setText(status, text);
  // Not `disabled`: a click on such a button takes the keyboard's focus, and gives it to nothing.
  for (const button of document.querySelectorAll("#send, nav button")) button.ariaDisabled = phase !== "idle";
  stop.ariaDisabled = phase !== "sending" && phase !== "answering";
  draw(messages, { isBusy: phase !== "idle", onAnswer: answer });
}

// What went wrong, or "" for nothing. The notice takes its room from the chat, whose end must stay in view.
function tell(text) {
  setText(notice, text);
  if (text) scrollToEnd();
}

function showEnding() {
  const ending = messages.at(-1)?.metadata?.ending;
  show("idle", ending ? ENDINGS[ending] ?? "Cut short" : "");
}

// Gives `{ result }`, or `{ problem, code }`. The server words its errors for the user, as plain text.
async function request(method, path, body) {
  const options = { method, headers: { "content-type": "application/json" }, signal: AbortSignal.timeout(20_000) };
  try {
    const response = await fetch(path, { ...options, body: JSON.stringify(body) });
    if (response.ok) return { result: await response.json() };
    return { problem: (await response.text()) || "The server refused this.", code: response.status };
  } catch {
    return { problem: "The server cannot be reached. Try again." };
  }
}

// Reading.

// Replaces our copy with the server's, and follows an answer that is under way. False if that failed.
async function catchUp() {
  const { result: chat, problem } = await request("GET", chatPath);
  if (chat) messages = chat.messages;
  else tell(problem);
  if (chat?.ending === "running") follow();
  else if (chat?.ending === "pending") askAgainSoon();
  else showEnding();
  return Boolean(chat);
}

// There is no stream to follow, as when the server has died in mid-answer. It soon stores what there was.
function askAgainSoon() {
  show("loading", "Waiting for the answer…");
  setTimeout(catchUp, 500);
}

// The stream is replayed from its start. After a cut, EventSource resumes by itself.
function follow() {
  show("answering", "Answering…");
  const events = new EventSource(streamPath);
  events.onopen = () => show("answering", "Answering…");
  events.onerror = () => (events.readyState === EventSource.CLOSED ? askAgainSoon() : setText(status, "Reconnecting…"));
  events.onmessage = ({ data }) => {
    apply(messages, JSON.parse(data));
    draw(messages, { isBusy: true, onAnswer: answer, from: messages.length - 1 });
    if (!messages.at(-1).metadata?.ending) return;
    events.close();
    catchUp(); // only the stored answer says what became of a tool that was cut off
  };
}

// Sending.

// The server takes only what is new in the messages. If it does not, `undo` takes back our change to them.
async function post(undo) {
  tell("");
  show("sending", "Sending…");
  scrollToEnd();
  history.replaceState(null, "", `#${id}`);
  posting = request("POST", "chats", { id, messages });
  const { problem, code } = await posting;
  if (!problem) return follow();
  undo();
  show("loading", "Loading…");
  // Another tab may have gone on, or the post may have arrived and only its reply been lost.
  if (!(await catchUp())) return;
  if (code === 409) tell("This chat had changed, so that was not sent. The page has caught up.");
  else tell(code ? problem : "The connection failed. This is the chat as the server has it.");
}

// Gives whether the question is in the chat.
async function ask(text) {
  const question = { id: crypto.randomUUID(), role: "user", parts: [{ type: "text", text }] };
  messages.push(question);
  await post(() => messages.pop());
  return messages.some(message => message.id === question.id);
}

// Each choice is posted at once, even if another call still waits, so that the server has it after a reload.
function answer(call, approved) {
  if (phase !== "idle") return;
  const { state, approval } = call;
  Object.assign(call, { state: "approval-responded", approval: { id: approval.id, approved } });
  post(() => Object.assign(call, { state, approval }));
}

form.onsubmit = async event => {
  event.preventDefault();
  const draft = input.value;
  if (phase !== "idle" || !draft.trim()) return;
  input.value = "";
  // A question that was not taken is given back, before whatever has been typed since.
  if (!(await ask(draft))) input.value = `${draft} ${input.value}`.trim();
};

for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => phase === "idle" && ask(button.value);
}

stop.onclick = async () => {
  await posting; // until then there is no stream to stop
  if (phase !== "answering") return;
  tell("");
  const { problem } = await request("DELETE", streamPath);
  if (problem) tell(`The answer was not stopped. ${problem}`);
};

// After any button, what is typed next is a question. Not after a tap: a phone's keyboard would hide the answer.
addEventListener("click", event => {
  if (event.target.matches("button") && event.pointerType !== "touch") input.focus();
});

// The chat's id is in the address, so a reload finds it again.
addEventListener("hashchange", () => location.reload());
if (location.hash) {
  show("loading", "Loading…");
  if ((await catchUp()) && !messages.length) tell("This chat is no longer available.");
}
