// The box in which a message is written, with its Send and Stop buttons.

import { button, h, newId, setText } from "./dom.js";
import { draft, setDraft } from "./session.js";

/** `send(text)` resolves to whether the message was taken. `name()` is that of the chat's draft. */
export function composer({ send, stop, name }) {
  const hint = h("p", { class: "hint", id: newId() });
  const input = h("textarea", {
    rows: 1,
    dir: "auto",
    "aria-label": "Message",
    "aria-describedby": hint.id,
    onkeydown,
    oninput: () => setDraft(name(), input.value),
  });
  input.value = draft(name()) ?? "";
  const sendButton = h("button", { class: "primary" }, "Send");
  // Beside Send and never in its place, where the second half of a double click would land.
  const stopButton = button("Stop", stop, { hidden: true });
  const element = h("form", { class: "composer", onsubmit }, hint, input, stopButton, sendButton);
  let busy = false;

  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  }

  /** The draft is kept until the message is taken, in case the page is left meanwhile. */
  async function onsubmit(event) {
    event.preventDefault();
    const [text, before] = [input.value, name()];
    if (busy || !text.trim()) return;
    busy = true;
    input.value = "";
    if (!(await send(text))) input.value = text + input.value;
    setDraft(before, "");
    setDraft(name(), input.value);
  }

  function update(state) {
    busy = state.busy;
    input.placeholder = state.placeholder;
    setText(hint, state.hint ?? "");
    if (!state.running && document.activeElement === stopButton) input.focus();
    sendButton.ariaDisabled = String(busy);
    stopButton.hidden = !state.running;
  }

  return { element, update, focus: () => input.focus() };
}
