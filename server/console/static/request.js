// A pending request as a form.
//
// Only a button sends an answer: Enter in a field never does. The button that goes with a text box
// comes right after it, and approving is refused while that box holds an objection.

import { call, parseJson, requestPath } from "./api.js";
import { button, confirmed, fill, h, newId } from "./dom.js";
import { Unfit, field } from "./fields.js";
import { markdown } from "./markdown.js";
import { isOnceOnly } from "./responses.js";
import { draft, setDraft } from "./session.js";
import { headline, isReview, isToolApproval, particulars, reviewed, valueView } from "./wording.js";
import { humane, inLine } from "./words.js";

// The reason for a plain no travels as metadata, whose values may be this long.
const LONGEST_REASON = 512;

const toolOf = (asked, agent) =>
  isToolApproval(asked) ? agent?.approvals.find(({ name }) => name === asked.request.tool) : null;

/** All that a request says, below its headline. */
export function requestDetails(asked, agent) {
  const { request } = asked;
  if (!isReview(asked)) {
    const [values, tool] = [particulars(asked), toolOf(asked, agent)];
    return [
      tool?.description && h("p", { class: "text", dir: "auto" }, tool.description),
      Object.keys(values).length > 0 && valueView(values),
    ];
  }
  const formatted = (tag, text) => h(tag, { class: "markdown", dir: "auto" }, markdown(text));
  return [
    request.stalled &&
      h("p", { class: "quiet" }, "The last plan made no progress. This replaces it."),
    formatted("blockquote", reviewed(asked)),
    request.facts && h("details", {}, h("summary", {}, "Facts"), formatted("div", request.facts)),
  ];
}

/** Where several people must agree, how many, and who cannot be the next. */
function quorum({ exclude }, tool) {
  const words = [
    tool?.need > 1 && `${tool.need} different people must approve this.`,
    exclude?.length > 0 && `It now needs someone other than ${exclude.join(", ")}.`,
  ].filter(Boolean);
  return words.length > 0 && h("p", { class: "banner" }, words.join(" "));
}

function unfit(input, message) {
  input.complain(message);
  throw new Unfit(message);
}

function reviewControls() {
  const input = field({ type: "string" }, { label: "Feedback" });
  const revise = () => [`{"feedback":${input.read() ?? unfit(input, "Say what to change.")}}`];
  function approve() {
    if (input.read()) unfit(input, "Approving would drop this. Clear it, or request changes.");
    return ['{"approved":true}'];
  }
  return { inputs: [input], actions: { "Request changes": revise, Approve: approve } };
}

/** `approve()` and `deny(reason)` give the answers. The reason is JSON text, or undefined. */
function decisionControls({ kind }, { approve, deny, maxLength }) {
  const [yes, no] = kind === "question" ? ["Yes", "No"] : ["Approve", "Deny"];
  const label = kind === "question" ? "Reason for a no" : "Reason for denying";
  const input = field({ type: "string", maxLength }, { label });
  input.element.querySelector("textarea").placeholder =
    kind === "tool_approval"
      ? "The agent is told this, and may pass it on"
      : "Kept in your history. The workflow gets only the no";
  const objection = `Nothing was sent. Clear this reason first, or choose ${no}.`;
  return {
    inputs: [input],
    actions: {
      [no]: () => deny(input.read()),
      [yes]: () => (input.read() ? unfit(input, objection) : approve()),
    },
  };
}

function toolControls(asked, tool) {
  const deny = (reason) => [`{"approved":false,"reason":${reason ?? "null"}}`];
  if (!asked.answer_schema?.properties?.arguments) {
    return decisionControls(asked, { approve: () => ['{"approved":true}'], deny });
  }
  // With no schema at hand, as for a tool of an MCP server, the arguments are edited as JSON.
  const schema = { ...tool?.parameters, description: null, default: asked.request.arguments };
  const edits = field(schema, { label: "Arguments", required: true });
  const unedited = JSON.stringify(edits.save());
  const isEdited = () => JSON.stringify(edits.save()) !== unedited;
  const approve = () => [`{"approved":true${isEdited() ? `,"arguments":${edits.read()}` : ""}}`];
  const { inputs, actions } = decisionControls(asked, { approve, deny });
  const fold = h("details", {}, h("summary", {}, "Change the arguments"), edits.element);
  // An edit that will be approved is never out of sight.
  const reveal = () => (fold.open ||= isEdited());
  fold.addEventListener("toggle", reveal);
  const folded = {
    ...edits,
    element: fold,
    find: (steps) => edits.find(steps.slice(1)),
    restore(saved) {
      edits.restore(saved);
      reveal();
    },
  };
  return { inputs: [folded, ...inputs], actions };
}

/** `{inputs, actions}`. By its button's label, an action gives `[output, metadata]`. */
function controls(request, tool) {
  if (isReview(request)) return reviewControls();
  if (isToolApproval(request)) return toolControls(request, tool);
  if (request.answer_schema?.type === "boolean") {
    const deny = (reason) => ["false", reason && { reason: JSON.parse(reason) }];
    return decisionControls(request, { approve: () => ["true"], deny, maxLength: LONGEST_REASON });
  }
  const input = field(request.answer_schema, { label: "Answer", required: true });
  function answer() {
    const json = input.read();
    // Text is taken as typed: so it goes without its quotes, and null goes as the bare value.
    return [json === "null" || json.startsWith('"') ? parseJson(json) : json];
  }
  return { inputs: [input], actions: { "Send answer": answer } };
}

/** Resolves to whether the person went through with it. */
export async function withdraw(id) {
  const consequence = "Nobody can answer it afterwards, and the workflow is told so.";
  if (!(await confirmed("Withdraw this?", consequence, "Withdraw it"))) return false;
  await call(requestPath(id), { method: "DELETE" });
  return true;
}

/** `send(output, metadata)` delivers the answer, and throws an ApiError if it is refused. */
export function requestForm(request, { agent, send, withdraw }) {
  const tool = toolOf(request, agent);
  const { inputs, actions } = controls(request, tool);
  const titleId = newId();
  const problem = h("p", { class: "error", role: "alert" });
  draft(request.call_id)?.forEach((saved, n) => inputs[n]?.restore(saved));
  const keep = () =>
    setDraft(
      request.call_id,
      inputs.map((input) => input.save()),
    );

  const act = (work) => async (event) => {
    // The second half of a double click may land on the next request's button.
    if (event.detail > 1 || form.ariaBusy === "true") return;
    fill(problem);
    for (const error of form.querySelectorAll(".field > .error")) fill(error);
    for (const invalid of form.querySelectorAll("[aria-invalid]")) invalid.ariaInvalid = "false";
    form.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      if (error.code === "invalid_answer") {
        inputs[0].find(error.param?.split(".").slice(1) ?? []).complain(reason(error.message));
      } else if (!(error instanceof Unfit)) {
        fill(problem, error.message);
      }
      form.querySelector('[aria-invalid="true"]')?.focus();
    } finally {
      form.ariaBusy = "false";
    }
  };
  const buttons = Object.entries(actions).map(([label, answer], n, all) => {
    const deliver = () => send(...answer()).then(() => setDraft(request.call_id, null));
    return button(label, act(deliver), { class: n === all.length - 1 && "primary" });
  });

  const form = h(
    "form",
    {
      class: "request",
      "aria-labelledby": titleId,
      onsubmit: (event) => event.preventDefault(),
      oninput: keep,
      onclick: (event) => event.target.matches(".field button") && keep(),
    },
    h(
      "header",
      {},
      h("span", { class: "kind" }, humane(request.kind)),
      request.to && h("span", { class: "tag", "data-state": "waiting" }, `for ${request.to}`),
      h(
        "span",
        { class: "quiet" },
        inLine(request.asked_by && `Asked by ${request.asked_by}`, request.path),
      ),
    ),
    h("h2", { id: titleId, class: "text", dir: "auto" }, headline(request)),
    requestDetails(request, agent),
    quorum(request, tool),
    inputs.map((input) => input.element),
    problem,
    h(
      "footer",
      {},
      buttons,
      isOnceOnly(request) && button("Withdraw", act(withdraw), { class: "plain" }),
    ),
  );
  return form;
}

/** Beside its field, a refusal need not say which request and field it is about. */
function reason(message) {
  const why = message.replace(/^.*?does not fit: (at \S+?[,:] )?/s, "");
  return why.charAt(0).toUpperCase() + why.slice(1);
}
