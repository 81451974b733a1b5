// The box in which a message is written, with its Send and Stop buttons.

import { button, h } from "./dom.js";

/** `send(text)` resolves to whether the message was taken. */
export function composer({ send, stop }) {
  const input = h("textarea", { rows: 1, dir: "auto", "aria-label": "Message", onkeydown });
  const sendButton = h("button", { class: "primary" }, "Send");
  const stopButton = button("Stop", stop, { hidden: true });
  const element = h("form", { class: "composer", onsubmit }, input, sendButton, stopButton);
  let busy = false;

  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const text = input.value;
    if (busy || !text.trim()) return;
    busy = true;
    input.value = "";
    if (!(await send(text))) input.value = text + input.value;
  }

  function update(state) {
    busy = state.busy;
    input.placeholder = state.placeholder;
    const leaving = state.running ? sendButton : stopButton;
    if (document.activeElement === leaving) input.focus();
    sendButton.hidden = state.running;
    sendButton.ariaDisabled = String(busy);
    stopButton.hidden = !state.running;
  }

  return { element, update, focus: () => input.focus() };
}
