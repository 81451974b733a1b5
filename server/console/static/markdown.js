// A model's Markdown as elements. It never runs, and never loads anything.
//
// Three things see to that, each enough alone: HTML in the text is not parsed and an image becomes a
// link; the sanitiser keeps only the tags below; and the page's policy allows no other origin.

import DOMPurify from "./dompurify.js";
import { Marked } from "./marked.js";
import { button, copyText, h } from "./dom.js";

// Longer text is shown as it is, since a reply is parsed anew each time that it grows.
const LONGEST = 50_000;
const WEB_OR_MAIL = /^(https?:\/\/|mailto:)/i;
const ALLOWED = {
  ALLOWED_TAGS: [
    ...["p", "br", "hr", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "code"],
    ...["strong", "em", "del", "a", "ul", "ol", "li", "table", "thead", "tbody", "tr", "th", "td"],
  ],
  ALLOWED_ATTR: ["href", "title", "align", "start"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const parser = new Marked({
  breaks: true,
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    image({ href, title, text }) {
      return this.link({ href, title, tokens: [{ type: "text", text: `Image: ${text || href}` }] });
    },
  },
});

/** A link to another site, or its bare words if the address is of any other kind. */
export function outsideLink(href, ...words) {
  if (!WEB_OR_MAIL.test(href)) return h("span", {}, words);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, words);
}

function withCopy(pre) {
  const status = h("span", { class: "quiet", role: "status" });
  const copy = async () => (status.textContent = await copyText(pre));
  pre.tabIndex = 0;
  return h(
    "div",
    { class: "listing" },
    h("div", {}, status, button("Copy code", copy, { class: "plain" })),
    pre,
  );
}

function wrap(element, wrapper) {
  const place = new Text();
  element.replaceWith(place);
  place.replaceWith(wrapper(element));
}

export function markdown(text) {
  const unformatted = (why) => [h("p", { class: "text" }, text), h("p", { class: "hint" }, why)];
  if (text.length > LONGEST) return unformatted("This is too long to format.");
  let made;
  try {
    made = DOMPurify.sanitize(parser.parse(text), ALLOWED);
  } catch {
    return unformatted("This could not be formatted."); // Deep nesting overflows the stack.
  }
  for (const link of made.querySelectorAll("a")) {
    link.replaceWith(outsideLink(link.getAttribute("href") ?? "", ...link.childNodes));
  }
  for (const pre of made.querySelectorAll("pre")) wrap(pre, withCopy);
  for (const table of made.querySelectorAll("table")) {
    wrap(table, () => h("div", { class: "sideways", tabindex: 0 }, table));
  }
  return made;
}
