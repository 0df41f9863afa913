// Draws the messages. It changes only what differs, since a node that is replaced loses a click or a selection.
const main = document.querySelector("main");

// Model text goes in here and nowhere else, so it stays text.
export function setText(element, text) {
  const node = element.firstChild;
  if (node && text.startsWith(node.data)) node.appendData(text.slice(node.length)); // which keeps a selection
  else element.textContent = text;
}

// The child at this index. If it is not yet a copy of this template of chat.html, it becomes one.
function child(parent, index, template) {
  const old = parent.children[index];
  if (old?.dataset.template === template) return old;
  const copy = document.getElementById(template).content.firstElementChild.cloneNode(true);
  copy.dataset.template = template;
  if (old) old.replaceWith(copy);
  else parent.append(copy);
  return copy;
}

function keepFirst(parent, count) {
  while (parent.children.length > count) parent.lastElementChild.remove();
}

function drawSource(source, { url, title }) {
  const link = source.firstElementChild;
  setText(link, title || url);
  if (/^https?:\/\//i.test(url)) link.href = url; // a javascript: URL would run
  else link.removeAttribute("href");
}

const words = value => (typeof value === "string" ? value : JSON.stringify(value) ?? "");

// How a call looks, and what it says. One with no result is running only for as long as its answer is.
function stateOf(call, { isLast, isBusy }) {
  if (call.state === "output-denied" || call.approval?.approved === false) return ["failed", "You denied this."];
  if (call.state === "output-error") return ["failed", call.errorText];
  if (call.state === "output-available" && !call.preliminary) return ["done", words(call.output)];
  if (call.state === "approval-requested") return isLast ? ["asking", ""] : ["ended", "Not run: you did not answer."];
  if (isLast && isBusy) return ["running", words(call.output) || (call.approval ? "You allowed this." : "")];
  return ["ended", "This call did not finish."];
}

function drawCall(card, call, view) {
  const [look, text] = stateOf(call, view);
  card.className = `tool ${look}`;
  setText(card.querySelector("code"), `${call.type.slice("tool-".length)} ${words(call.input)}`);
  setText(card.querySelector(".output"), text);
  for (const button of card.querySelectorAll("button")) {
    button.ariaDisabled = view.isBusy;
    button.onclick = () => view.onAnswer(call, button.className === "allow");
  }
}

// An answer that is not whole says so itself, since the status line moves on with the next one.
function noteOf({ ending, errorText } = {}) {
  if (!ending || ending === "stop" || ending === "tool-calls") return "";
  if (ending === "error") return errorText;
  return ending === "abort" ? "This answer was stopped." : "This answer was cut short.";
}

function drawMessage(article, message, view) {
  let count = 0;
  const next = template => child(article, count++, template);
  article.className = message.role;
  for (const part of message.parts) {
    if (part.text?.trim()) setText(next(part.type), part.text.trim());
    if (part.toolCallId) drawCall(next("tool"), part, view);
    if (part.sourceId) drawSource(next("source"), part);
  }
  const note = noteOf(message.metadata);
  if (note) setText(next("ending"), note);
  // A message that is being replayed is short for a moment, and would flicker.
  if (!(view.isLast && view.isBusy)) keepFirst(article, count);
}

// `from` skips the messages that cannot have changed. `onAnswer(call, approved)` is for Allow and Deny.
export function draw(messages, { isBusy, onAnswer, from = 0 }) {
  const isAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  for (let index = from; index < messages.length; index++) {
    const isLast = index === messages.length - 1;
    drawMessage(child(main, index, "message"), messages[index], { isLast, isBusy, onAnswer });
  }
  keepFirst(main, messages.length);
  // Follow a growing answer, unless the reader has scrolled up, or is pressing on something that would move away.
  if (isAtEnd && !main.matches(":active")) scrollToEnd();
}

export function scrollToEnd() {
  main.scrollTop = main.scrollHeight;
}
