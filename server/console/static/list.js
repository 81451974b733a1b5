// A list that the server pages and filters, kept up to date, and the parts that its pages share.

import { readList, repeat } from "./api.js";
import { button, errorBanner, fill, h } from "./dom.js";

const REFRESH_SECONDS = 4;
const TYPING_MS = 250;

/**
 * `row(entry, count)` gives `{element}`, and may add `update(entry)` and `gone()`. A row stays where
 * it is until a filter changes: were it to move, another's button would slide under the pointer.
 */
export function liveList(options) {
  const { path, query, filters = [], label, empty, row, wanted, signal } = options;
  const rows = new Map();
  let [pages, reads, typing, shownFor] = [1, 0, 0, null];
  const problem = errorBanner(signal);
  const list = h("ul", { class: "rows", "aria-label": label });
  const nothing = h("p", { class: "empty", hidden: true });
  const more = button("Show more", () => refresh((pages += 1)), { hidden: true });
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => refresh((pages = 1)), TYPING_MS);
  }
  const bar =
    filters.length > 0 && h("div", { class: "filters", role: "search", oninput }, filters);

  async function refresh() {
    const read = ++reads;
    const chosen = Object.fromEntries(filters.map(({ name, value }) => [name, value.trim()]));
    try {
      const found = await readList(path, { ...query, ...chosen }, { signal, pages });
      if (read !== reads) return;
      if (shownFor !== JSON.stringify(chosen)) {
        shownFor = JSON.stringify(chosen);
        rows.clear();
        fill(list);
      }
      show(wanted ? found.entries.filter(wanted) : found.entries);
      const isNarrowed = filters.some((each) => each.value && !each.required);
      fill(nothing, isNarrowed ? "Nothing matches." : empty);
      nothing.hidden = rows.size > 0 || !empty;
      more.hidden = !found.more || Boolean(wanted);
      problem.show(null);
    } catch (error) {
      problem.show(error);
    }
  }

  function show(entries) {
    const left = new Set(rows.keys());
    // A new row goes before the next that is there already.
    let next = null;
    for (const entry of entries.toReversed()) {
      if (left.delete(entry.id)) {
        rows.get(entry.id).update?.(entry);
      } else {
        rows.set(entry.id, row(entry, entries.length));
        list.insertBefore(rows.get(entry.id).element, next);
      }
      next = rows.get(entry.id).element;
    }
    for (const id of left) rows.get(id).gone?.();
  }

  repeat(options.seconds ?? REFRESH_SECONDS, signal, refresh);
  return h("div", {}, bar, problem.element, nothing, list, more);
}

export const textFilter = (name, label) =>
  h("input", { type: "search", name, "aria-label": label, placeholder: label });

/** `options` are pairs of a value and its words. */
export function choiceFilter(name, label, options, attributes) {
  const choices = options.map(([value, words]) => h("option", { value }, words));
  return h("select", { name, "aria-label": label, ...attributes }, choices);
}

export const agentFilter = (agents) =>
  choiceFilter("agent", "Agent", [["", "All agents"], ...agents.map(({ id }) => [id, id])]);

/** A row of two lines that opens. `body()` is called when it first does. */
export function foldedRow({ title, about, open, body }) {
  const status = h("span", { class: "status" });
  const lines = h(
    "span",
    {},
    h("strong", { dir: "auto" }, title),
    h("span", { class: "quiet" }, about),
  );
  const inside = h("div", { class: "inside" });
  const fold = h("details", { open, ontoggle: build }, h("summary", {}, lines, status), inside);
  function build() {
    if (fold.open && !inside.firstChild) fill(inside, body());
  }
  return { element: h("li", {}, fold), status, inside };
}

export const stateTag = (state, words) => h("span", { class: "tag", "data-state": state }, words);

export function listPage(title, about, ...body) {
  const heading = h("h1", { tabindex: -1 }, title);
  const page = h("div", { class: "wide" }, heading, h("p", { class: "quiet" }, about), body);
  return { element: h("div", { class: "page" }, page), title, focus: () => heading.focus() };
}
