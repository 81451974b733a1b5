// A turn as a curl command. The key is a variable of the shell: the real one is never shown.

import { url } from "./api.js";
import { copyText, h, showDialog } from "./dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function command({ response, input }, authenticated) {
  const lines = [`curl ${quoted(url("responses"))}`];
  if (authenticated) lines.push('-H "Authorization: Bearer $REJOINDER_API_KEY"');
  const body = {
    model: response.model,
    previous_response_id: response.previous_response_id ?? undefined,
    // With its id, an item would be taken for resent history.
    input: input.map(({ id, status, ...item }) => item),
  };
  lines.push("-H 'Content-Type: application/json'", `-d ${quoted(JSON.stringify(body, null, 2))}`);
  return lines.join(" \\\n  ");
}

export async function copyAsCurl(turn, authenticated) {
  const code = h("pre", { tabindex: 0 }, command(turn, authenticated));
  const outcome = h("p", { class: "quiet", role: "status" });
  showDialog("This turn as curl", code, outcome);
  const next = authenticated ? " Set REJOINDER_API_KEY before you run it." : "";
  outcome.textContent = (await copyText(code)) + next;
}
