// A pending request as a form, and an answer to one in words.

import { parseJson } from "./api.js";
import { fill, h, newId } from "./dom.js";
import { Unfit, field } from "./fields.js";
import { humane } from "./words.js";

// For each kind of review, the field that holds what is reviewed.
const REVIEWED = { plan_review: "plan", output_review: "draft" };

const isDecision = (request) => request.answer_schema?.type === "boolean";
const isReview = (request) => Object.hasOwn(REVIEWED, request.kind);

/** Whether a plain message would answer it. */
export const takesText = (request) => isReview(request) || request.answer_schema?.type === "string";

/** The prompt, less what the form shows in a better way. */
function headline({ kind, prompt, request }) {
  if (kind === "tool_approval") return `Allow ${request.tool} to run?`;
  if (Object.hasOwn(REVIEWED, kind)) return prompt.split("\n")[0];
  // A request with no prompt of its own gets one that ends by listing its fields.
  const listing = prompt.indexOf(` (${Object.keys(request)[0]}: `);
  return listing > 0 && prompt.endsWith(")") ? prompt.slice(0, listing) : prompt;
}

function table(values) {
  const rows = Object.entries(values).map(([name, value]) => [
    h("dt", {}, humane(name)),
    h("dd", { dir: "auto" }, typeof value === "string" ? value : JSON.stringify(value, null, 2)),
  ]);
  return rows.length > 0 && h("dl", {}, rows);
}

function details(asked) {
  const { kind, prompt, request } = asked;
  if (kind === "tool_approval") return table(request.arguments);
  if (!isReview(asked)) {
    const unsaid = Object.entries(request).filter(
      ([name, value]) => name !== "prompt" || value !== prompt,
    );
    return table(Object.fromEntries(unsaid));
  }
  return [
    request.stalled &&
      h("p", { class: "quiet" }, "The last plan made no progress. This replaces it."),
    h("blockquote", { dir: "auto" }, request[REVIEWED[kind]]),
    request.facts &&
      h(
        "details",
        {},
        h("summary", {}, "Facts"),
        h("p", { class: "text", dir: "auto" }, request.facts),
      ),
  ];
}

const decisionWords = ({ kind }) => (kind === "question" ? ["Yes", "No"] : ["Approve", "Deny"]);

/** `{input, actions}`: at most one field, and for each button its label and the answer it gives. */
function controls(request) {
  if (isReview(request)) {
    const input = field({ type: "string" }, { label: "Feedback" });
    const approve = () => {
      if (input.read())
        return unfit(input, "Approving would drop this. Clear it, or request changes.");
      return '{"approved":true}';
    };
    const revise = () => `{"feedback":${input.read() ?? unfit(input, "Say what to change.")}}`;
    return {
      input,
      actions: [
        ["Approve", approve],
        ["Request changes", revise],
      ],
    };
  }
  if (request.kind === "tool_approval") {
    const input = field({ type: "string" }, { label: "Reason for denying" });
    const deny = () => `{"approved":false,"reason":${input.read() ?? "null"}}`;
    return {
      input,
      actions: [
        ["Approve", () => '{"approved":true}'],
        ["Deny", deny],
      ],
    };
  }
  if (isDecision(request)) {
    const [yes, no] = decisionWords(request);
    return {
      actions: [
        [yes, () => "true"],
        [no, () => "false"],
      ],
    };
  }
  const input = field(request.answer_schema, { label: "Answer", required: true });
  function answer() {
    const json = input.read();
    // Text is taken as typed: so it goes without its quotes, and null goes as the bare value.
    return json === "null" || json.startsWith('"') ? JSON.parse(json) : json;
  }
  return { input, actions: [["Send answer", answer]] };
}

function unfit(input, message) {
  input.complain(message);
  throw new Unfit(message);
}

/**
 * `send(output)` delivers the answer, and throws an ApiError if it is refused.
 * `explain(error)` words a refusal that is no field's fault.
 */
export function requestForm(request, { send, explain = (error) => error.message, footer }) {
  const { input, actions } = controls(request);
  const titleId = newId();
  const role = h("span", { class: "tag", hidden: true });
  const problem = h("p", { class: "error", role: "alert" });
  // The second half of a double click may land on the next request's button.
  const onclick = (event) => event.detail > 1 && event.preventDefault();
  const buttons = actions.map(([label], n) =>
    h("button", { class: n === 0 && "primary", onclick }, label),
  );

  async function submit(event) {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    fill(problem);
    for (const error of form.querySelectorAll(".field > .error")) fill(error);
    for (const invalid of form.querySelectorAll("[aria-invalid]")) invalid.ariaInvalid = "false";
    form.ariaBusy = "true";
    try {
      await send(actions[buttons.indexOf(event.submitter)][1]());
    } catch (error) {
      if (error.code === "invalid_answer" && input) {
        const steps = error.param?.split(".").slice(1) ?? [];
        input.find(steps).complain(reason(error.message, steps.join(".")));
      } else if (!(error instanceof Unfit)) {
        fill(problem, explain(error));
      }
      form.querySelector('[aria-invalid="true"]')?.focus();
    } finally {
      form.ariaBusy = "false";
    }
  }

  const form = h(
    "form",
    { class: "request", novalidate: true, "aria-labelledby": titleId, onsubmit: submit },
    h(
      "header",
      {},
      h("span", { class: "kind" }, humane(request.kind)),
      role,
      h("span", { class: "quiet" }, request.path),
    ),
    h("h2", { id: titleId, class: "text", dir: "auto" }, headline(request)),
    details(request),
    input?.element,
    problem,
    h("footer", {}, buttons, footer),
  );
  const address = (to) => {
    role.hidden = !to;
    role.textContent = to ? `for ${to}` : "";
  };
  address(request.to);
  return { element: form, address };
}

/** Beside its field, a refusal need not say which request and field it is about. */
function reason(message, place) {
  const why = message.replace(/^.*?does not fit: /s, "");
  const own = why.startsWith(`at ${place}, `) ? why.slice(`at ${place}, `.length) : why;
  return own.charAt(0).toUpperCase() + own.slice(1);
}

/** `{question, answer}`, for the chat's history. `request` is undefined if it was not read. */
export function answerInWords(request, output) {
  if (!request || request.kind === "handoff_user_input") return { answer: output };
  const question = [headline(request), isReview(request) && request.request[REVIEWED[request.kind]]]
    .filter(Boolean)
    .join("\n");
  if (request.answer_schema?.type === "string") return { question, answer: output };
  let value;
  try {
    value = parseJson(output);
  } catch {
    return { question, answer: output }; // as a person typed it, in another client
  }
  const isVerdict = isReview(request) || request.kind === "tool_approval";
  if (isVerdict && typeof value?.feedback === "string") return { question, answer: value.feedback };
  const verdict = isVerdict ? (value?.approved ?? value) : value;
  if (typeof verdict === "boolean") {
    const [yes, no] = request.kind === "question" ? ["Yes", "No"] : ["Approved", "Denied"];
    return { question, answer: [verdict ? yes : no, value.reason].filter(Boolean).join(": ") };
  }
  const isModel = request.answer_schema?.properties && value?.constructor === Object;
  return { question, answer: (isModel && table(value)) || output };
}
