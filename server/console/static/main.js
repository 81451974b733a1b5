// Signs in, and shows the view that the address names.

import { call, rest } from "./api.js";
import { chatView } from "./chat.js";
import { button, fill, h } from "./dom.js";
import { homeView } from "./home.js";
import { inboxView, readInbox } from "./inbox.js";
import { here } from "./places.js";
import * as session from "./session.js";
import { signInView } from "./signin.js";

const COUNT_SECONDS = 20;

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

function route() {
  if (!served) return;
  const place = here();
  const agent = served.data.find(({ id }) => id === place.agent);
  byId("to-inbox").ariaCurrent = place.inbox ? "page" : null;
  byId("to-agents").ariaCurrent = place.inbox ? null : "page";
  show((signal) => {
    if (place.inbox) return inboxView({ signal, onRead: showCount });
    keepCounting(signal);
    if (!agent) return homeView(served.data, place.agent);
    return chatView(agent, place, {
      caller: served.caller,
      signal,
      onTurnEnd: () => count(signal),
    });
  });
}

function showCount({ requests, more }) {
  byId("inbox-count").hidden = requests.length === 0;
  byId("inbox-count").textContent = `${requests.length}${more ? "+" : ""}`;
}

/** A count that cannot be had is not shown. The inbox itself says why. */
async function count(signal) {
  try {
    showCount(await readInbox(signal));
  } catch {
    if (!signal.aborted) showCount({ requests: [] });
  }
}

async function keepCounting(signal) {
  while (!signal.aborted) {
    await count(signal);
    await rest(COUNT_SECONDS, signal).catch(() => {}); // It fails only when the view is left.
  }
}

function enter(models) {
  served = models;
  const { tenant, user, roles = [] } = served.caller ?? {};
  byId("places").hidden = false;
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
  showCount({ requests: [] });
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
  }
}

addEventListener("hashchange", route);
addEventListener("keyrefused", (event) => askForKey(event.detail));
start();
