// The agents to choose from, and the caller's chats.

import { button, fill, h } from "./dom.js";
import { agentFilter, listPage, liveList, textFilter } from "./list.js";
import { chatLink } from "./places.js";
import { readBranches } from "./thread.js";
import { inLine, moment } from "./words.js";

const line = (href, title, about) =>
  h(
    href ? "a" : "span",
    { href },
    h("strong", { dir: "auto" }, title),
    h("span", { class: "quiet" }, about),
  );

function chatRow(first, { caller, signal }) {
  let chat = null;
  const [top, branches] = [h("div"), h("ul", { "aria-label": "Branches", hidden: true })];

  // Finding them takes the whole chat, so it waits until it is asked for.
  async function toggle() {
    branches.hidden = !branches.hidden;
    opener.ariaExpanded = String(!branches.hidden);
    if (branches.hidden) return;
    try {
      const found = await readBranches(chat.id, signal);
      const rows = found.map(({ id, title, responses, updated_at }) => {
        const turns = responses.length === 1 ? "1 turn" : `${responses.length} turns`;
        const about = inLine(turns, moment(updated_at));
        return h("li", {}, line(chatLink(chat.agent, id), title ?? "No message", about));
      });
      fill(branches, rows);
    } catch (error) {
      fill(branches, h("li", { class: "error" }, error.message));
    }
  }
  const opener = button("Branches", toggle, { class: "plain", "aria-expanded": "false" });

  function update(entry) {
    if (chat && chat.last_response_id === entry.last_response_id) return;
    chat = entry;
    const { agent, user, title, updated_at, last_response_id: last, unreadable } = chat;
    const about = inLine(agent, user !== caller?.user && user, moment(updated_at), unreadable);
    fill(top, line(last && chatLink(agent, last), title ?? "No message", about), last && opener);
  }
  update(first);
  return { element: h("li", { class: "chat-row" }, top, branches), update };
}

/** `missing` is an agent that the address named, and that this caller is not served. */
export function homeView(agents, missing, { caller, signal }) {
  const cards = agents.map(({ id, description }) =>
    h("li", {}, line(chatLink(id), id, description)),
  );
  const chats = liveList({
    path: "conversations",
    // A key with no user sees the chats of its whole tenant.
    filters: [agentFilter(agents), caller && !caller.user && textFilter("user", "User")].filter(
      Boolean,
    ),
    label: "Chats",
    empty: "There is no chat yet.",
    row: (chat) => chatRow(chat, { caller, signal }),
    signal,
  });
  return listPage(
    "Chats",
    agents.length ? "Choose an agent, or go back to a chat." : "No agent is served to you.",
    missing && h("p", { class: "banner error", role: "alert" }, `There is no agent "${missing}".`),
    h(
      "div",
      { class: "home" },
      h("section", {}, h("h2", {}, "Agents"), h("ul", { class: "cards", "aria-label": "Agents" }, cards)),
      h("section", {}, h("h2", {}, "Latest chats"), chats),
    ),
  );
}
