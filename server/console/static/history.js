// The requests that this caller has settled, and what came of each.

import { call, requestPath } from "./api.js";
import { button, confirmed, fill, h } from "./dom.js";
import { agentFilter, foldedRow, listPage, liveList, stateTag, textFilter } from "./list.js";
import { requestDetails } from "./request.js";
import { answerItem, untilEnded } from "./responses.js";
import { gist, headline, readAnswer, verdictTag } from "./wording.js";
import { humane, inLine, moment } from "./words.js";

/** In the background, so that the answer is known to count before its run has ended. */
export function sendAnswer(request, output, metadata) {
  const input = [answerItem(request, output)];
  const body = { model: request.agent, input, metadata, background: true };
  return call("responses", { method: "POST", body });
}

/**
 * What came of an answer: `follow(responseId)` shows its run, and offers a way on if it fails.
 * `onEnd(hasFailed)` is called when that run ends.
 */
export function runOutcome(request, output, signal, onEnd) {
  const element = h("div", { class: "outcome", role: "status" });
  const attempt = (work) => (event) => {
    if (event.detail > 1) return;
    work().catch((error) => failed(error.message));
  };
  const retry = async () => follow((await sendAnswer(request, output)).id);
  async function giveUp() {
    const consequence = "What it has done stays done, and it can no longer be resumed.";
    if (!(await confirmed("Give this run up?", consequence, "Give it up"))) return;
    await call(requestPath(request.call_id), { method: "DELETE" });
    fill(element, "The run was given up.");
  }
  function failed(words = "The answer counts, but the run then failed.") {
    const ways = [
      button("Retry", attempt(retry)),
      button("Give up", attempt(giveUp), { class: "plain" }),
    ];
    fill(element, h("p", { class: "error" }, words), ways);
  }
  async function follow(id) {
    fill(element, "The run is going on…");
    try {
      const { status } = await untilEnded(id, signal);
      onEnd?.(status === "failed");
      if (status === "failed") failed();
      else fill(element, status === "cancelled" ? "The run was stopped." : "The run went on.");
    } catch (error) {
      fill(element, error.message);
    }
  }
  return { element, follow, failed };
}

export const aboutRequest = (request, ...more) =>
  inLine(gist(request), request.agent, request.asked_by && `from ${request.asked_by}`, ...more);

export function decisionRow(request, { agents, signal, open }) {
  const { outcome, answer, reason, settled_by, settled_at } = request;
  const { verdict, detail } = outcome === "answered" ? readAnswer(request, answer) : {};
  function body() {
    const run = runOutcome(request, answer, signal, show);
    if (request.stalled) run.failed();
    const agent = agents.find(({ id }) => id === request.agent);
    const said = detail ?? reason;
    return [
      requestDetails(request, agent),
      said && h("div", { class: "text answer", dir: "auto" }, said),
      run.element,
    ];
  }
  const by = inLine(settled_by && `${humane(outcome)} by ${settled_by}`, moment(settled_at));
  const row = foldedRow({ title: headline(request), about: aboutRequest(request, by), open, body });
  const show = (hasFailed) =>
    fill(
      row.status,
      verdictTag(verdict ?? humane(outcome)),
      hasFailed && stateTag("failed", "Run failed"),
    );
  const update = (entry) => show(entry.response_status === "failed");
  update(request);
  return { element: row.element, update, gone: () => show(false) };
}

export function inboxTabs(current) {
  const tab = (href, words) => h("a", { href, "aria-current": href === current && "page" }, words);
  return h("div", { class: "tabs" }, tab("#inbox", "Waiting"), tab("#history", "History"));
}

export const requestFilters = (agents) => [textFilter("q", "Search"), agentFilter(agents)];

export function historyView(agents, { signal }) {
  const list = liveList({
    path: "requests",
    query: { status: "settled", limit: 50 },
    filters: requestFilters(agents),
    label: "Decisions",
    empty: "You have decided nothing yet.",
    row: (request) => decisionRow(request, { agents, signal }),
    signal,
  });
  return listPage("Inbox", "What you have decided, the latest first.", inboxTabs("#history"), list);
}
