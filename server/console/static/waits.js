// What a chat waits for that its reader cannot answer: timers, events and other people.

import { call, newIdempotencyKey, parseJson } from "./api.js";
import { button, fill, h, showDialog } from "./dom.js";
import { Unfit, field } from "./fields.js";
import { markIcon } from "./picture.js";
import { humane, moment } from "./words.js";

const EVENT = {
  type: "object",
  properties: {
    key: {
      type: "string",
      description:
        "The one that the workflow waits with, if it has one. " +
        "An event with another key does not reach this chat, and is kept for a later wait.",
    },
    data: {},
  },
};

function words({ type, kind, to, expires_at }) {
  const until = expires_at ? ` until ${moment(expires_at)}` : "";
  if (type === "timer") return `Sleeping${until}`;
  if (type === "event") return `Waiting for the event "${kind}"${until}`;
  return `Waiting for ${to ?? "someone else"} (${humane(kind).toLowerCase()})${until}`;
}

function askForEvent(name, posted) {
  const input = field(EVENT, { label: name, required: true });
  const problem = h("p", { class: "error", role: "alert" });
  let [idempotencyKey, sent] = [null, null];
  async function post() {
    try {
      const text = input.read();
      if (text !== sent) [idempotencyKey, sent] = [newIdempotencyKey(), text];
      await call("events", { method: "POST", body: { name, ...parseJson(text) }, idempotencyKey });
      dialog.close();
      posted();
    } catch (error) {
      fill(problem, !(error instanceof Unfit) && error.message);
    }
  }
  const send = button("Send", post, { class: "primary" });
  const dialog = showDialog(`Send the event "${name}"`, [input.element, problem], send);
}

/** `waits` are entries of a response's `pending`. */
export function waitsView(waits, { caller, withdraw, posted }) {
  const mayPost = !caller?.user || caller.roles.includes("events");
  const plain = (label, onclick) => button(label, onclick, { class: "plain" });
  const rows = waits.map((wait) =>
    h(
      "li",
      {},
      markIcon("waiting"),
      h("span", {}, words(wait)),
      wait.type === "event" && mayPost && plain("Send event", () => askForEvent(wait.kind, posted)),
      plain("Withdraw", () => withdraw(wait.id)),
    ),
  );
  return h("ul", { class: "waits", "aria-label": "Waiting for" }, rows);
}
