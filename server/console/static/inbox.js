// The requests that this caller may answer, from every conversation.

import { call, rest } from "./api.js";
import { button, fill, h, setText } from "./dom.js";
import { chatLink } from "./places.js";
import { requestForm } from "./request.js";
import { answerItem } from "./responses.js";
import { chats, rememberChat } from "./session.js";
import { moment } from "./words.js";

const PAGE = 50;
const REFRESH_SECONDS = 4;

/** `{requests, more}`: those that have waited longest come first, so a new one moves nothing. */
export async function readInbox(signal, pages = 1) {
  const requests = [];
  let page = { has_more: true };
  while (page.has_more && pages-- > 0) {
    const after = page.last_id ? `&after=${page.last_id}` : "";
    page = await call(`requests?order=asc&limit=${PAGE}${after}`, { signal });
    requests.push(...page.data);
  }
  return { requests, more: page.has_more };
}

export function inboxView({ signal, onRead }) {
  // By call id. An entry stays until the page is left: were it to vanish, the next one's Approve
  // button would slide under the pointer.
  const entries = new Map();
  let [pages, reads] = [1, 0];

  const heading = h("h1", { tabindex: -1 }, "Inbox");
  const list = h("ul", { class: "inbox", "aria-label": "Requests" });
  const empty = h("p", { class: "empty", hidden: true }, "Nothing is waiting for you.");
  const problem = h("p", { class: "banner error", role: "alert" });
  const more = button(
    "Show more",
    () => {
      pages += 1;
      refresh();
    },
    { hidden: true },
  );

  async function refresh() {
    const read = ++reads;
    try {
      const inbox = await readInbox(signal, pages);
      if (read !== reads) return;
      const pending = new Set(inbox.requests.map((request) => request.call_id));
      for (const request of inbox.requests) {
        if (!entries.has(request.call_id)) entries.set(request.call_id, entry(request));
      }
      for (const [id, each] of entries) each.setPending(pending.has(id));
      empty.hidden = entries.size > 0;
      more.hidden = !inbox.more;
      fill(problem);
      onRead(inbox);
    } catch (error) {
      setText(problem, error.message);
    }
  }

  function entry(request) {
    const { agent, created_at, expires_at, response_id } = request;
    const link = (id) => response_id && h("a", { href: chatLink(agent, id) }, "Open the chat");
    const times = [`Asked ${moment(created_at)}`, expires_at && `due ${moment(expires_at)}`];
    const footer = h(
      "p",
      { class: "quiet" },
      times.filter(Boolean).join(", "),
      response_id && " · ",
      link(response_id),
    );
    const form = requestForm(request, { send, footer }).element;
    const actions = form.querySelector("footer");
    const receipt = h("p", { class: "receipt", tabindex: -1, hidden: true });
    actions.after(receipt);
    list.append(h("li", {}, form));
    // While its answer is on its way, or may need sending again, it is missing from the list.
    let tried = false;

    function close(closed, ...words) {
      form.classList.toggle("closed", closed);
      for (const control of form.elements) control.disabled = closed;
      [actions.hidden, receipt.hidden] = [closed, !closed];
      fill(receipt, words);
    }

    async function send(output) {
      tried = true;
      const body = { model: agent, input: [answerItem(request, output)] };
      const response = await call("responses", { method: "POST", body });
      // The form stays, since the same answer again resumes the run.
      if (response.status === "failed") throw new Error(response.error.message);
      const chat = chats().find((each) => each.response === response_id);
      if (chat) rememberChat({ ...chat, response: response.id }, response_id);
      close(true, "Your answer was recorded. ", link(response.id));
      receipt.focus();
      refresh();
    }

    const setPending = (pending) => tried || close(!pending, "This is no longer waiting for you.");
    return { setPending };
  }

  (async () => {
    while (!signal.aborted) {
      await refresh();
      await rest(REFRESH_SECONDS, signal).catch(() => {}); // It fails only when the page is left.
    }
  })();

  const element = h(
    "div",
    { class: "page" },
    h(
      "div",
      { class: "narrow" },
      heading,
      h("p", { class: "quiet" }, "Requests that you may answer, the oldest first."),
      problem,
      empty,
      list,
      more,
    ),
  );
  return { element, title: "Inbox", focus: () => heading.focus() };
}
