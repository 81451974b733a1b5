// A turn as a curl command. The key is a variable of the shell: the real one is never shown.

import { url } from "./api.js";
import { button, h, newId } from "./dom.js";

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
  const text = command(turn, authenticated);
  const titleId = newId();
  const code = h("pre", { tabindex: 0 }, text);
  const outcome = h("p", { class: "quiet", role: "status" });
  const dialog = h(
    "dialog",
    { "aria-labelledby": titleId, onclose: () => dialog.remove() },
    h("h2", { id: titleId }, "This turn as curl"),
    code,
    h(
      "footer",
      {},
      outcome,
      button("Close", () => dialog.close(), { autofocus: true }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  const next = authenticated ? " Set REJOINDER_API_KEY before you run it." : "";
  try {
    await navigator.clipboard.writeText(text);
    outcome.textContent = `Copied.${next}`;
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    outcome.textContent = `Copy the selected text.${next}`;
  }
}
