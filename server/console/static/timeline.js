// The steps and requests of a run, turn by turn, with how long each took.

import { h } from "./dom.js";
import { markIcon } from "./picture.js";
import { flatten, labelOf } from "./trace.js";
import { duration, humane } from "./words.js";

const MOST_ROWS = 200;

export function timeline(runs, turns) {
  const all = flatten(runs).filter((node) => node.type !== "call" && node.start !== undefined);
  const nodes = all.sort((a, b) => a.start - b.start).slice(-MOST_ROWS);
  if (!nodes.length) return null;
  const cut = turns.some((turn) => turn.trace.some((row) => row.type === "truncated"));
  return [
    h("h3", {}, "Timeline"),
    all.length > nodes.length &&
      h("p", { class: "quiet" }, `The last ${MOST_ROWS} of ${all.length}.`),
    cut && h("p", { class: "quiet" }, "The trace reached its limit, so later steps are missing."),
    turns.map((turn) =>
      group(
        turn,
        nodes.filter((node) => node.turn === turn),
      ),
    ),
  ];
}

/** Each turn has its own scale: days may pass between two. */
function group(turn, nodes) {
  if (!nodes.length) return null;
  const [start, end] = [turn.trace[0].at, turn.trace.at(-1).at];
  const share = (time) => `${(100 * (Math.min(time, end) - start)) / (end - start || 1)}%`;
  const began = new Date(start * 1000).toLocaleTimeString();
  const rows = nodes.map((node) => {
    const bar = h("span", { class: "bar" });
    bar.style.setProperty("--from", share(node.start));
    bar.style.setProperty("--to", share(node.end ?? end));
    const within = node.path.split("/").slice(1).join("/");
    const state = node.outcome ? humane(node.outcome).toLowerCase() : node.state;
    return h(
      "li",
      { "data-state": node.state },
      markIcon(node.state),
      h(
        "span",
        { class: "name" },
        within && h("span", { class: "quiet" }, `${within} `),
        labelOf(node),
      ),
      h("span", { class: "track" }, bar),
      node.end === undefined
        ? h("span", { class: "took" }, state)
        : h(
            "span",
            { class: "took" },
            h("span", { class: "unseen" }, `${state} after `),
            duration(node.end - node.start),
          ),
    );
  });
  return [h("h4", {}, `Turn at ${began}`), h("ol", { class: "timeline" }, rows)];
}
