// One turn in the chat: what was sent, what was said, and how it ended.

import { attachments } from "./attachments.js";
import { errorView } from "./causes.js";
import { button, fill, h, setText } from "./dom.js";
import { markdown } from "./markdown.js";
import {
  annotationsOf,
  isBroken,
  isRefusal,
  isRunning,
  isWaitingNotice,
  textOf,
} from "./responses.js";
import { failureIn } from "./trace.js";
import { headline, isReview, readAnswer, reviewed, verdictTag } from "./wording.js";
import { moment } from "./words.js";

const ENDINGS = {
  cancelled: "Stopped.",
  incomplete: "The reply was cut short by a limit on its length.",
};

/** Only this can be put back into the message box with nothing lost. */
const isUsersText = ({ role, content }) =>
  role === "user" && (typeof content === "string" || content.every((part) => "text" in part));

function sent(item, { metadata }, findRequest) {
  const request = findRequest(item.call_id ?? item.approval_request_id);
  const output =
    item.type === "mcp_approval_response"
      ? { approved: item.approve, reason: item.reason }
      : textOf(item);
  const isAnswer = request && request.kind !== "handoff_user_input";
  if (!isAnswer && !(output && typeof output === "string")) return null;
  const { verdict, detail } = isAnswer ? readAnswer(request, output) : { detail: output };
  const question = isAnswer && [headline(request), isReview(request) && `\n${reviewed(request)}`];
  // A client that keeps its own history sends the system's and the assistant's words too.
  const role = item.role !== "user" && item.role;
  return h(
    "div",
    { class: role ? "sent resent" : "sent" },
    role ? h("p", { class: "hint" }, `Sent as ${role}`) : h("span", { class: "unseen" }, "You: "),
    question && h("p", { class: "question text", dir: "auto" }, question),
    verdict && verdictTag(verdict),
    h("div", { class: "text", dir: "auto" }, detail ?? (verdict && metadata?.reason)),
  );
}

function howSettled({ type, kind, to }, outcome) {
  const what = { timer: "The timer", event: `The wait for "${kind}"` }[type] ?? "The request";
  if (outcome === "withdrawn") return `${what} was withdrawn`;
  if (type === "timer") return "The timer ran out";
  if (outcome === "timed_out") return `${what} timed out`;
  return type === "event" ? `The event "${kind}" came` : `Answered by ${to ?? "someone else"}`;
}

/** What set a turn going, if it was not this chat's user. */
function cause({ input }, facts, before) {
  if (!facts?.from_outside) return "";
  const settled = (before?.response.pending ?? []).filter(({ id }) => facts.settled[id]);
  const words = new Set(settled.map((wait) => howSettled(wait, facts.settled[wait.id])));
  if (!words.size) return input.length ? "" : "Resumed from outside the chat";
  return [...words].join(". ");
}

function speaker(name) {
  const element = h("p", { class: "speaker" }, name);
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);
  // From green to purple: red and amber mean failed and waiting.
  element.style.setProperty("--hue", 150 + hue / 2);
  return element;
}

/** `actions` has `findRequest(callId)`, `branch()`, `edit()`, `copy()`, `inspect()` and `resume()`. */
export function turnView(turn, actions) {
  const said = h("div", { class: "said" });
  const ending = h("p", { class: "ending" });
  const resume = button("Resume", actions.resume);
  const plain = (label, onclick) => button(label, onclick, { class: "plain" });
  const edit = plain("Edit message", actions.edit);
  const branch = plain("Branch from here", actions.branch);
  const copy = plain("Copy as curl", actions.copy);
  const inspect = plain("Show in workflow", actions.inspect);
  const why = h("div", { class: "causes" });
  const outcome = h("div", { class: "outcome" }, h("div", {}, ending, why), resume);
  const time = h("span", { class: "time" }, moment(turn.response.created_at));
  const aside = h("p", { class: "aside" });
  const tools = h("div", { class: "tools" }, edit, branch, inspect, copy, time);
  const requests = h("div", { class: "requests" });
  const bubbles = turn.input.map((item) => sent(item, turn.response, actions.findRequest));
  const element = h("li", { class: "turn" }, aside, bubbles, said, outcome, requests, tools);

  // Items are only ever added and lengthened, so each keeps its element: an open fold stays open.
  const shown = [];
  function place(item) {
    const [body, extras] = [h("div", { class: "markdown", dir: "auto" }), h("div")];
    const name = speaker(item.agent ?? turn.response.model);
    const entry = h("div", { class: item.type }, name, body, extras);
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
    return { entry, body, extras, text: "" };
  }

  function showItem(item, view, isResumed) {
    if (item.type !== "message" && item.type !== "reasoning") return;
    const [text, annotations] = [textOf(item), annotationsOf(item)];
    if (text !== view.text) fill(view.body, markdown((view.text = text)));
    if (annotations.length && !view.extras.firstChild) fill(view.extras, attachments(annotations));
    const isEmpty = !text && !annotations.length && item.status !== "in_progress";
    // What was cut off is said again, whole, by the turn that resumes.
    view.entry.hidden = isEmpty || (isResumed && item.status === "incomplete");
    view.entry.classList.toggle("waiting", isWaitingNotice(item));
    view.entry.classList.toggle("refusal", isRefusal(item));
  }

  /** `before` and `after` are the turns beside it, and `facts` what the branches say of it. */
  function update({ before, after, facts, canBranch, canEdit }) {
    const { response, input } = turn;
    const isResumed = isBroken(response) && after?.input.length === 0;
    response.output.forEach((item, n) => showItem(item, (shown[n] ??= place(item)), isResumed));
    const failed = response.status === "failed";
    const failure = failed && failureIn(turn.trace);
    // The server's own words would send the reader to its log for what is shown right here.
    const isExplained = failure && response.error.message.includes(response.id);
    const words = isExplained ? "The workflow failed." : response.error?.message;
    setText(ending, failed ? words : (ENDINGS[response.status] ?? ""));
    if (isExplained && !why.firstChild) fill(why, errorView(failure));
    setText(aside, cause(turn, facts, before));
    element.dataset.status = response.status;
    outcome.hidden = !ending.textContent;
    resume.hidden = Boolean(after) || response.status === "incomplete";
    aside.hidden = !aside.textContent;
    // An approver's answer is not this user's own words.
    for (const bubble of bubbles) bubble?.classList.toggle("theirs", !aside.hidden);
    tools.hidden = isRunning(response);
    edit.hidden = !canEdit || !input.length || !input.every(isUsersText);
    branch.hidden = !after || !canBranch;
    inspect.hidden = !after || !turn.trace.length;
    copy.hidden = !aside.hidden && !input.length;
  }

  return { element, requests, update };
}
