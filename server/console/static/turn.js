// One turn in the chat: what was sent, what was said, and how it ended.

import { button, fill, h, setText } from "./dom.js";
import { answerInWords } from "./request.js";
import { isRunning, isWaitingNotice, textOf } from "./responses.js";

const ENDINGS = {
  cancelled: "Stopped.",
  incomplete: "The reply was cut short by a limit on its length.",
};

function sent(item, findRequest) {
  let words = { answer: textOf(item) };
  if (item.type === "function_call_output") {
    words = answerInWords(findRequest(item.call_id), textOf(item));
  } else if (item.type === "mcp_approval_response") {
    words = answerInWords(findRequest(item.approval_request_id), String(item.approve));
  }
  return (
    words.answer &&
    h(
      "div",
      { class: "sent" },
      h("span", { class: "unseen" }, "You: "),
      words.question && h("p", { class: "question text", dir: "auto" }, words.question),
      h("div", { class: "text", dir: "auto" }, words.answer),
    )
  );
}

function speaker(name) {
  const element = h("p", { class: "speaker" }, name);
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);
  // From green to purple: red and amber mean failed and waiting.
  element.style.setProperty("--hue", 150 + hue / 2);
  return element;
}

/** `actions` has `findRequest(callId)`, `branch()`, `copy()`, `inspect()` and `resume()`. */
export function turnView(turn, actions) {
  const said = h("div", { class: "said" });
  const ending = h("p", { class: "ending" });
  const resume = button("Resume", actions.resume);
  const branch = button("Branch from here", actions.branch, { class: "plain" });
  const copy = button("Copy as curl", actions.copy, { class: "plain" });
  const inspect = button("Show in workflow", actions.inspect, { class: "plain" });
  const outcome = h("div", { class: "outcome" }, ending, resume);
  const aside = h("p", { class: "aside" }, "Continued by an approver or a deadline");
  const tools = h("div", { class: "tools" }, branch, inspect, copy);
  const requests = h("div", { class: "requests" });
  const element = h(
    "li",
    { class: "turn" },
    aside,
    turn.input.map((item) => sent(item, actions.findRequest)),
    said,
    outcome,
    requests,
    tools,
  );

  // Items are only ever added and lengthened, so each keeps its element: an open fold stays open.
  const shown = [];
  function place(item) {
    const text = h("p", { class: "text", dir: "auto" });
    const entry = h("div", { class: item.type }, speaker(item.agent ?? turn.response.model), text);
    if (item.type === "message") {
      said.append(entry);
    } else if (item.type === "reasoning") {
      if (!said.lastElementChild?.matches(".notes")) {
        said.append(h("details", { class: "notes" }, h("summary")));
      }
      const notes = said.lastElementChild;
      notes.append(entry);
      const count = notes.childElementCount - 1;
      fill(notes.firstChild, count === 1 ? "1 note" : `${count} notes`);
    }
    return { entry, text };
  }

  function update({ isHead, isOutside }) {
    const { response } = turn;
    response.output.forEach((item, index) => {
      const { entry, text } = (shown[index] ??= place(item));
      setText(text, textOf(item));
      entry.hidden = !text.textContent && item.status !== "in_progress";
      entry.classList.toggle("waiting", isWaitingNotice(item));
    });
    const failed = response.status === "failed";
    setText(ending, failed ? response.error.message : (ENDINGS[response.status] ?? ""));
    element.dataset.status = response.status;
    outcome.hidden = !ending.textContent;
    resume.hidden = !isHead || response.status === "incomplete";
    aside.hidden = !isOutside;
    tools.hidden = isRunning(response);
    // A message to a response that an approver has continued goes to the end of that line.
    branch.hidden = isHead || Boolean(response.next_response_id);
    inspect.hidden = isHead;
    copy.hidden = isOutside && !turn.input.length;
  }

  return { element, requests, update };
}
