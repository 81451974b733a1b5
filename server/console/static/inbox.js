// The requests that this caller may answer, from every conversation.

import { call, readList, requestPath } from "./api.js";
import { fill, h } from "./dom.js";
import {
  aboutRequest,
  decisionRow,
  inboxTabs,
  requestFilters,
  runOutcome,
  sendAnswer,
} from "./history.js";
import { foldedRow, listPage, liveList, stateTag } from "./list.js";
import { chatLink } from "./places.js";
import { requestForm, withdraw } from "./request.js";
import { headline, readAnswer, verdictTag } from "./wording.js";
import { inLine, moment } from "./words.js";

const PAGE = 100;
// So few that they are shown open.
const FEW = 3;
// Looking for failed runs reads a whole page of decisions, so it is done less often.
const STALLED_SECONDS = 15;
// For each outcome that is not this caller's doing, its tag and its sentence.
const ELSEWHERE = {
  answered: ["Answered elsewhere", "Someone else answered this first."],
  withdrawn: ["Withdrawn", "This was withdrawn."],
  timed_out: ["Timed out", "The deadline for this has passed."],
  gone: ["Gone", "Its chat was deleted, or has expired."],
};

/** For the badge: "3", "100+", or nothing. */
export async function countInbox(signal) {
  const { entries, more } = await readList("requests", { limit: PAGE }, { signal });
  return entries.length ? `${entries.length}${more ? "+" : ""}` : "";
}

function requestRow(request, { agent, caller, open, signal, onChange }) {
  const { call_id, created_at, expires_at, response_id } = request;
  const receipt = h("div", { class: "receipt", tabindex: -1, hidden: true });
  let [form, closed, acting] = [null, false, false];

  function body() {
    form = requestForm(request, {
      agent,
      send: (output, metadata) => act(() => answer(output, metadata)),
      withdraw: () => act(takeBack),
    });
    if (closed) shut();
    const chat =
      response_id && h("a", { href: chatLink(request.agent, response_id) }, "Open the chat");
    return [form, receipt, chat];
  }

  function shut() {
    form.classList.add("closed");
    for (const control of form.elements) control.disabled = true;
    form.querySelector("footer").hidden = true;
    // An empty "Reason for denying" would make an approval look like a denial.
    for (const box of form.querySelectorAll("textarea")) box.parentElement.hidden = !box.value;
  }

  function close(tag, ...words) {
    closed = true;
    // Were it to shrink unasked, the next request's buttons could slide under the pointer.
    if (!acting && form) row.inside.style.minHeight = `${row.inside.offsetHeight}px`;
    if (form) shut();
    fill(row.status, tag);
    fill(receipt, words).hidden = false;
    onChange();
  }

  function showDecision(whose, output, responseId, more) {
    const { verdict = "Answered" } = readAnswer(request, output);
    const run = runOutcome(request, output, signal);
    const line = h("p", {}, `${whose} decision: `, verdictTag(verdict), more);
    close(verdictTag(verdict), line, run.element);
    run.follow(responseId);
  }

  async function answer(output, metadata) {
    const { id } = await sendAnswer(request, output, metadata);
    showDecision("Your", output, id);
  }

  async function takeBack() {
    if (await withdraw(call_id)) close(verdictTag("Withdrawn"), "You withdrew this.");
  }

  /** Closes the row with what the server says has settled it, and resolves to whether any has. */
  async function closeIfSettled(more = "") {
    const { outcome, decision } = await call(requestPath(call_id), { signal }).catch((error) => {
      if (error.status !== 404) throw error;
      return { outcome: "gone" };
    });
    if (!outcome || closed) return closed;
    if (decision && outcome === "answered") {
      // It was made in another tab, or its reply was lost. A key with no user also sees others'.
      const by = decision.settled_by;
      const whose = by && by !== caller?.user ? `${by}'s` : "Your earlier";
      showDecision(whose, decision.answer, decision.response_id, more);
    } else {
      const [tag, words] = ELSEWHERE[outcome];
      close(stateTag("stopped", tag), words + more);
    }
    return true;
  }

  async function act(work) {
    acting = true;
    try {
      await work();
    } catch (error) {
      // If no reply came, the answer may count after all. The list's next look will tell.
      if (error.passing || !(await closeIfSettled(" Your click did not count."))) throw error;
    } finally {
      acting = false;
    }
    if (closed) receipt.focus();
  }

  const times = inLine(moment(created_at), expires_at && `due ${moment(expires_at)}`);
  const row = foldedRow({
    title: headline(request),
    about: aboutRequest(request, times),
    open,
    body,
  });
  if (request.to) fill(row.status, stateTag("waiting", `for ${request.to}`));
  // A look that fails is made again with the list's next.
  const gone = () => closed || acting || closeIfSettled().catch(() => {});
  return { element: row.element, gone };
}

export function inboxView(agents, { caller, signal, onChange }) {
  const arrived = new Set();
  const stalled = liveList({
    path: "requests",
    query: { status: "settled", limit: PAGE },
    seconds: STALLED_SECONDS,
    label: "Runs that failed after your answer",
    // One that was answered on this page shows its failure in its own row.
    wanted: (request) => request.stalled && !arrived.has(request.id),
    row: (request, count) => decisionRow(request, { agents, signal, open: count <= FEW }),
    signal,
  });
  const waiting = liveList({
    path: "requests",
    query: { order: "asc", limit: PAGE },
    filters: requestFilters(agents),
    label: "Requests",
    empty: "No request is waiting for you.",
    row(request, count) {
      arrived.add(request.id);
      const agent = agents.find(({ id }) => id === request.agent);
      return requestRow(request, { agent, caller, open: count <= FEW, signal, onChange });
    },
    signal,
  });
  const about = "Requests that you may answer, the oldest first.";
  return listPage("Inbox", about, inboxTabs("#inbox"), stalled, waiting);
}
