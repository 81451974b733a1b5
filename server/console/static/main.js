// Signs in, and shows the view that the address names.

import { call, repeat, rest } from "./api.js";
import { chatView } from "./chat.js";
import { button, fill, h } from "./dom.js";
import { historyView } from "./history.js";
import { homeView } from "./home.js";
import { countInbox, inboxView } from "./inbox.js";
import { here } from "./places.js";
import { runsView } from "./runs.js";
import * as session from "./session.js";
import { signInView } from "./signin.js";

const COUNT_SECONDS = 20;
const RETRY_SECONDS = 3;

const byId = (id) => document.getElementById(id);

/** What /models said, once signed in: the agents, and who is calling. */
let served = null;
let leaving = new AbortController();

/** `make(signal)` gives `{element, title, focus}`. The signal ends its work when it is replaced. */
function show(make) {
  leaving.abort();
  leaving = new AbortController();
  const view = make(leaving.signal);
  document.querySelector("dialog")?.close();
  fill(byId("view"), view.element);
  document.title = `${view.title} · Rejoinder`;
  view.focus();
}

const isOperator = ({ caller }) => !caller?.user || caller.roles.includes("operator");

function route() {
  if (!served) return;
  const place = here();
  const { data: agents, caller } = served;
  const agent = agents.find(({ id }) => id === place.agent);
  const current = { inbox: "to-inbox", history: "to-inbox", runs: "to-runs" }[place.page];
  for (const link of byId("places").children) {
    link.ariaCurrent = link.id === (current ?? "to-agents") ? "page" : null;
  }
  show((signal) => {
    const recount = () => count(signal);
    repeat(COUNT_SECONDS, signal, recount);
    if (place.page === "inbox") return inboxView(agents, { caller, signal, onChange: recount });
    if (place.page === "history") return historyView(agents, { signal });
    if (place.page === "runs") return runsView(agents, { caller, signal });
    if (!agent) return homeView(agents, place.agent, { caller, signal });
    const traced = isOperator(served);
    return chatView(agent, place, { caller, traced, signal, onTurnEnd: recount });
  });
}

function showCount(text) {
  byId("inbox-count").hidden = !text;
  byId("inbox-count").textContent = text;
}

/** A count that cannot be had is not shown. The inbox itself says why. */
async function count(signal) {
  try {
    showCount(await countInbox(signal));
  } catch {
    if (!signal.aborted) showCount("");
  }
}

function enter(models) {
  served = models;
  const { tenant, user, roles = [] } = served.caller ?? {};
  byId("places").hidden = false;
  byId("to-runs").hidden = !isOperator(served);
  fill(
    byId("account"),
    tenant &&
      h("span", { class: "quiet" }, user ?? tenant, roles.length > 0 && ` (${roles.join(", ")})`),
    session.key() && button("Sign out", signOut, { class: "plain" }),
  );
  route();
}

function signOut() {
  history.replaceState(null, "", location.pathname);
  askForKey();
}

function askForKey(refusal) {
  served = null;
  session.setKey(null);
  byId("places").hidden = true;
  showCount("");
  fill(byId("account"));
  async function tryKey(key) {
    const models = await call("models", { key });
    session.setKey(key);
    enter(models);
  }
  show(() => signInView(tryKey, refusal));
}

async function start() {
  if (document.documentElement.dataset.needsKey === "true" && !session.key()) return askForKey();
  try {
    enter(await call("models"));
  } catch (error) {
    if (error.status === 401) return; // The key is being asked for.
    const again = button("Try again", start);
    const problem = h("p", { class: "banner error", role: "alert" }, error.message);
    const element = h("div", { class: "page" }, h("div", { class: "narrow" }, problem, again));
    show(() => ({ element, title: "Unavailable", focus: () => again.focus() }));
    // The rest fails if a click has got there first.
    if (error.passing) rest(RETRY_SECONDS, leaving.signal).then(start, () => {});
  }
}

addEventListener("hashchange", route);
addEventListener("keyrefused", (event) => askForKey(event.detail));
start();
