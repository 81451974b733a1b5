// For operators: the runs that have failed, wait or are going on, with the cause of each failure.

import { call, responsePath } from "./api.js";
import { errorView } from "./causes.js";
import { button, errorBanner, fill, h } from "./dom.js";
import {
  agentFilter,
  choiceFilter,
  foldedRow,
  listPage,
  liveList,
  stateTag,
  textFilter,
} from "./list.js";
import { chatLink } from "./places.js";
import { untilEnded } from "./responses.js";
import { failureIn } from "./trace.js";
import { workflowPanel } from "./workflow.js";
import { inLine, moment } from "./words.js";

// For each status that the server lists runs under, its words and the state that colours it.
const STATUSES = {
  failed: ["Failed", "failed"],
  waiting: ["Waiting", "waiting"],
  in_progress: ["Running", "running"],
  queued: ["Queued", "running"],
};

// By the status that a resumed run ends with: its state, its tag and its sentence.
const AFTER_RESUMING = {
  completed: ["finished", "Resumed", "It was resumed, and went on."],
  failed: ["failed", "Failed again", "It failed again."],
  cancelled: ["stopped", "Stopped", "It was resumed, and then stopped."],
};

const waitWords = ({ type, kind, to }) =>
  type === "timer" ? "a timer" : to ? `${kind} by ${to}` : kind;

function runRow(run, { agent, caller, signal }) {
  const problem = errorBanner(signal);
  const outcome = h("div", { class: "outcome", role: "status", tabindex: -1 });
  const [cause, picture] = [h("div", { class: "causes" }), h("div")];
  let [id, resuming, hasLeft] = [run.id, false, false];

  async function showTrace(response) {
    const { data: trace } = await call(`${responsePath(response.id)}/trace`, { signal });
    const failure = failureIn(trace);
    fill(cause, failure && errorView(failure));
    const outline = agent?.outline ?? { name: run.agent, parts: [], edges: [] };
    const [panel, turn] = [workflowPanel({ outline }, { traced: true }), { response, trace }];
    panel.update([turn], turn);
    fill(picture, panel.element);
  }

  async function resume() {
    // In the background, so that it goes on whatever becomes of this page.
    const body = { background: true };
    ({ id } = await call(`${responsePath(id)}/resume`, { method: "POST", body }));
    hasLeft = true;
    fill(row.status, stateTag("running", "Running"));
    fill(outcome, "It was resumed, and is going on…").focus();
    const response = await untilEnded(id, signal);
    const [state, tag, words] = AFTER_RESUMING[response.status] ?? AFTER_RESUMING.completed;
    fill(row.status, stateTag(state, tag));
    fill(outcome, response.status === "failed" && resumeButton, words);
    await showTrace(response);
  }

  const resumeButton = button(
    "Resume",
    async () => {
      if (resuming) return;
      outcome.ariaBusy = String((resuming = true));
      await problem.attempt(resume);
      outcome.ariaBusy = String((resuming = false));
    },
    { class: "primary" },
  );

  function body() {
    if (run.unreadable) return h("p", { class: "error" }, run.unreadable);
    problem.attempt(() => showTrace(run));
    fill(outcome, run.listed_as === "failed" && resumeButton);
    const mayRead = agent && (!caller?.user || caller.user === run.user);
    const chat = mayRead && h("a", { href: chatLink(run.agent, run.id) }, "Open the chat");
    const footer = h("p", { class: "quiet" }, chat && [chat, " · "], run.id);
    return [cause, outcome, problem.element, picture, footer];
  }

  const waits = run.pending?.length > 0 && `waits for ${run.pending.map(waitWords).join(", ")}`;
  const about = inLine(run.user, moment(run.updated_at), waits);
  const row = foldedRow({ title: run.agent ?? "Unreadable", about, body });
  const [words, state] = STATUSES[run.listed_as] ?? ["Running", "running"];
  fill(row.status, stateTag(state, words));
  const gone = () => hasLeft || resuming || fill(row.status, stateTag("stopped", "Moved on"));
  return { element: row.element, gone };
}

export function runsView(agents, { caller, signal }) {
  const statuses = Object.entries(STATUSES).map(([status, [words]]) => [status, words]);
  const list = liveList({
    path: "responses",
    query: { limit: 50 },
    filters: [
      choiceFilter("status", "Status", statuses, { required: true }),
      agentFilter(agents),
      textFilter("user", "User"),
    ],
    label: "Runs",
    empty: "No run has this status.",
    row: (run) => runRow(run, { agent: agents.find(({ id }) => id === run.agent), caller, signal }),
    signal,
  });
  return listPage("Runs", "Runs that have failed or are not yet over, the latest first.", list);
}
