// The steps and requests of a run, turn by turn, with how long each took.

import { showCauses } from "./causes.js";
import { button, h } from "./dom.js";
import { markIcon } from "./picture.js";
import { flatten, labelOf } from "./trace.js";
import { duration, humane, moment } from "./words.js";

const MOST_ROWS = 200;

/** A call has a row if it is itself what failed, or has nothing inside, as a hosted graph's node. */
function hasRow({ type, causes, parent, children, start }) {
  return start !== undefined && (type !== "call" || causes.error || (parent && !children.length));
}

function secondsOf({ state, start, end, turn }) {
  const isOpen = state === "running" || state === "waiting";
  return Math.max(0, (end ?? (isOpen ? Date.now() / 1000 : turn.trace.at(-1).at)) - start);
}

// Logarithmic, so that a wait of days leaves a step of milliseconds a bar that can be seen.
const lengthOf = (node) => Math.log1p(secondsOf(node) * 1000);
// A full bar stands for a second at least, so that what took no time does not look slow.
const SHORTEST_SCALE = Math.log1p(1000);

export function timeline(runs, turns) {
  const attempts = flatten(runs).flatMap((node) => [...node.earlier, node]);
  const all = attempts.filter(hasRow).sort((a, b) => a.start - b.start);
  const failures = new Set(all.filter((node) => node.state === "failed").slice(-MOST_ROWS));
  const nodes = all.filter((node, n) => n >= all.length - MOST_ROWS || failures.has(node));
  if (!nodes.length) return null;
  const longest = Math.max(SHORTEST_SCALE, ...nodes.map(lengthOf));
  const cut = turns.some((turn) => turn.trace.some((row) => row.type === "truncated"));
  const note = (text) => h("p", { class: "quiet" }, text);
  return [
    h("h3", {}, "Timeline"),
    note("All bars share one logarithmic scale."),
    all.length > nodes.length && note(`The last ${MOST_ROWS} of ${all.length}, and what failed.`),
    cut && note("The trace reached its limit, so later steps are missing."),
    [...Map.groupBy(nodes, (node) => node.turn)].map(([turn, own]) => [
      h("h4", {}, `Turn of ${moment(turn.trace[0].at, "medium")}`),
      h(
        "ol",
        { class: "timeline" },
        own.map((node) => row(node, lengthOf(node) / longest)),
      ),
    ]),
  ];
}

function row(node, share) {
  const bar = h("span", { class: "bar" });
  bar.style.setProperty("--share", `${100 * share}%`);
  const path = node.path.split("/").slice(1, node.type === "call" ? -1 : undefined);
  const name = [
    path.length > 0 && h("span", { class: "quiet" }, `${path.join("/")} `),
    labelOf(node),
  ];
  const state = node.outcome ? humane(node.outcome).toLowerCase() : node.state;
  const took =
    node.end === undefined
      ? state
      : [h("span", { class: "unseen" }, `${state} after `), duration(secondsOf(node))];
  const open = () => showCauses(labelOf(node), [{ ...node, children: [] }]);
  return h(
    "li",
    { "data-state": node.state },
    markIcon(node.state),
    button(name, open, { class: "name", "data-address": node.address }),
    h("span", { class: "track" }, bar),
    h("span", { class: "took" }, took),
  );
}
