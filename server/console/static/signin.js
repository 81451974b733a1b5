// Asks for an API key.

import { h } from "./dom.js";

/** `tryKey(key)` throws if the key is refused. `refusal` is why the last one was, if it was. */
export function signInView(tryKey, refusal) {
  const error = h("p", { class: "error", id: "key-error", role: "alert" }, refusal);
  const input = h("input", {
    id: "key",
    type: "password",
    autocomplete: "off",
    "aria-describedby": "key-error",
  });

  async function onsubmit(event) {
    event.preventDefault();
    const key = input.value.trim();
    try {
      // Anything else cannot go into a header.
      if (!/^[!-~]+$/.test(key)) throw new Error("Enter a key: ASCII, with no spaces.");
      await tryKey(key);
    } catch ({ message }) {
      error.textContent = message;
      input.ariaInvalid = "true";
      input.focus();
    }
  }

  const element = h(
    "div",
    { class: "page" },
    h(
      "form",
      { class: "sign-in", onsubmit },
      h("h1", {}, "Sign in"),
      h(
        "p",
        { class: "quiet" },
        "This server needs an API key. It is kept in this tab until you close it.",
      ),
      h("div", { class: "field" }, h("label", { for: "key" }, "API key"), input, error),
      h("button", { class: "primary" }, "Sign in"),
    ),
  );
  return { element, title: "Sign in", focus: () => input.focus() };
}
