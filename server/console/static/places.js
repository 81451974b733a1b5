// The address's fragment says what is shown, so a reload, a link and the Back button all work.

/** `latest` marks a branch about to be made: it is the response that the chat had got to. */
export function chatLink(agent, response, latest) {
  const parts = Object.entries({ agent, response, latest }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`;
}

const PAGES = ["inbox", "history", "runs"];

export function here() {
  const parts = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(parts), page: PAGES.find((name) => parts.has(name)) };
}
