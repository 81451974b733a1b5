// Building elements. A string child always becomes a text node: nothing here parses markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened, and what is false or empty is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** Leaves equal text alone, and with it the reader's selection. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

let ids = 0;
export const newId = () => `id-${++ids}`;

/** Has a screen reader say something, wherever the focus is. */
export function announce(text) {
  const line = h("p", {}, text);
  document.getElementById("announcer").append(line);
  setTimeout(() => line.remove(), 10_000);
}

/** A modal dialog, which closes by Escape or its Close button, and is then removed. */
export function showDialog(title, body, ...actions) {
  const id = newId();
  const close = button("Close", () => dialog.close(), { autofocus: true });
  const dialog = h(
    "dialog",
    { "aria-labelledby": id, onclose: () => dialog.remove() },
    h("h2", { id }, title),
    body,
    h("footer", {}, actions, close),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the person chose to go on. */
export function confirmed(title, consequence, label) {
  const yes = button(label, () => dialog.close("yes"), { class: "primary" });
  const dialog = showDialog(title, h("p", {}, consequence), yes);
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}

/** Copies an element's text, and says what became of it. */
export async function copyText(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return "Copied.";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(element);
    return "Copy the selected text.";
  }
}

/** A place for an error. One that is due to an outage goes when the outage does. */
export function errorBanner(signal) {
  const element = h("p", { class: "banner error", role: "alert" });
  let shown = null;
  function show(error) {
    shown = error;
    setText(element, error?.message ?? "");
  }
  for (const name of ["online", "reached"]) {
    addEventListener(name, () => shown?.passing && shown.status !== 429 && show(null), { signal });
  }
  /** Resolves to whether the work went well. */
  async function attempt(work) {
    show(null);
    try {
      await work();
      return true;
    } catch (error) {
      show(error);
      return false;
    }
  }
  return { element, show, attempt };
}
