// The agents to choose from, and this tab's recent chats.

import { h } from "./dom.js";
import { chatLink } from "./places.js";
import { chats } from "./session.js";

/** `missing` is an agent that the address named, and that this caller is not served. */
export function homeView(agents, missing) {
  const heading = h("h1", { tabindex: -1 }, "Agents");
  const cards = agents.map(({ id, description }) =>
    h(
      "li",
      {},
      h(
        "a",
        { href: chatLink(id) },
        h("strong", {}, id),
        h("span", { class: "quiet" }, description),
      ),
    ),
  );
  const recent = chats().map(({ agent, response, title }) =>
    h(
      "li",
      {},
      h(
        "a",
        { href: chatLink(agent, response) },
        h("span", { dir: "auto" }, title),
        h("span", { class: "quiet" }, agent),
      ),
    ),
  );
  const element = h(
    "div",
    { class: "page" },
    h(
      "div",
      { class: "wide" },
      heading,
      h(
        "p",
        { class: "quiet" },
        agents.length ? "Choose one to chat with." : "No agent is served to you.",
      ),
      missing &&
        h("p", { class: "banner error", role: "alert" }, `There is no agent "${missing}".`),
      h("ul", { class: "cards", "aria-label": "Agents" }, cards),
      recent.length > 0 && [
        h("h2", {}, "Recent chats"),
        h("ul", { class: "recent", "aria-label": "Recent chats" }, recent),
      ],
    ),
  );
  return { element, title: "Agents", focus: () => heading.focus() };
}
