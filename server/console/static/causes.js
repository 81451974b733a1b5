// What the trace knows of a step or a call: its error, its attempts and its arguments.

import { h, showDialog } from "./dom.js";
import { flatten, labelOf } from "./trace.js";
import { valueView } from "./wording.js";
import { duration, humane, inLine } from "./words.js";

const MOST_SHOWN = 10;
const NO_CONTENT =
  "Arguments and results are kept only with REJOINDER_TRACE_CONTENT=true, " +
  "and shown only to those who may read the chat.";

const brief = ({ type, text }) => (text ? `${type}: ${text}` : type);
const folded = (label, body) => h("details", {}, h("summary", {}, label), body);

export function errorView(error) {
  return [
    h("p", { class: "error text" }, brief(error)),
    error.traceback && folded("Traceback", h("pre", { tabindex: 0 }, error.traceback)),
  ];
}

/** Its heading leaves out a name that the dialog's title has. */
function section(node, title) {
  const { error, attempts, retried, result, prompts, user, answer } = node.causes;
  const facts = {
    attempts,
    earlier_errors: retried?.map(brief),
    arguments: node.causes.arguments,
    result,
    answered_by: user ?? undefined,
    answer,
  };
  const known = Object.entries(facts).filter(([, value]) => value !== undefined);
  const took = node.end - node.start >= 0 && duration(node.end - node.start);
  const name = labelOf(node) !== title && `${labelOf(node)} `;
  return h(
    "section",
    { class: "causes" },
    h("h3", {}, name, h("span", { class: "quiet" }, inLine(humane(node.state), took))),
    error && errorView(error),
    known.length > 0 && valueView(Object.fromEntries(known)),
    prompts && folded("Prompts", valueView(prompts)),
  );
}

/** Shows what has failed in these nodes or, if nothing has, their latest steps. */
export function showCauses(title, nodes) {
  const all = flatten(nodes);
  const failed = all.filter((node) => node.causes.error);
  const found = failed.length ? failed : all.filter((node) => !node.children.length);
  const shown = found.slice(-MOST_SHOWN);
  const lacksContent = shown.some(
    (node) => node.type === "step" && node.causes.attempts && !("arguments" in node.causes),
  );
  showDialog(title, [
    found.length > shown.length &&
      h("p", { class: "quiet" }, `The last ${shown.length} of ${found.length}.`),
    shown.map((node) => section(node, title)),
    lacksContent && h("p", { class: "hint" }, NO_CONTENT),
  ]);
}
