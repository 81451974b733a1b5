// The panel beside the chat: the workflow's picture and its timeline, as of one turn.

import { button, fill, h } from "./dom.js";
import { graphPicture, markIcon, partsOf, treePicture } from "./picture.js";
import { timeline } from "./timeline.js";
import { runsOf } from "./trace.js";

const LEGEND = ["running", "waiting", "finished", "failed"];
const NOT_TRACED =
  "Your key may not see inside a run, so its progress and steps are not shown. " +
  "That takes a key with no user, or with the role operator.";

export function workflowPanel({ outline }, { traced, showLatest }) {
  // Without edges there is no graph to speak of: the order is in the code, and so in its calls.
  let mode = outline.edges.length ? "Graph" : "Calls";
  let [upTo, drawnFrom] = [[], null];

  const modes = ["Graph", "Calls"].map((name) =>
    button(name, () => {
      mode = name;
      draw();
    }),
  );
  const canSwitch = traced && partsOf(outline).length > 0;
  const past = h(
    "p",
    { class: "banner" },
    "As of an earlier turn. ",
    button("Show the latest", showLatest, { class: "plain" }),
  );
  const figure = h("div", { class: "figure", tabindex: 0, role: "group", "aria-label": "Picture" });
  const steps = h("div");
  const element = h(
    "aside",
    { class: "workflow", "aria-label": "Workflow", tabindex: -1 },
    h("header", {}, h("h2", {}, "Workflow"), canSwitch && h("div", { class: "modes" }, modes)),
    past,
    figure,
    traced
      ? h(
          "ul",
          { class: "legend", "aria-hidden": "true" },
          LEGEND.map((s) => h("li", {}, markIcon(s), s)),
        )
      : h("p", { class: "quiet" }, NOT_TRACED),
    steps,
  );

  function draw() {
    const runs = runsOf(upTo);
    for (const each of modes) each.ariaPressed = String(each.textContent === mode);
    const asTree = mode === "Calls" && runs.length > 0;
    const focused = element.contains(document.activeElement) && document.activeElement;
    fill(figure, asTree ? treePicture(outline.name, runs) : graphPicture(outline, runs));
    fill(steps, timeline(runs, upTo));
    // Drawing anew must not take the keyboard's place away.
    if (focused?.dataset?.address) {
      const same = `${focused.tagName}[data-address="${CSS.escape(focused.dataset.address)}"]`;
      element.querySelector(same)?.focus({ preventScroll: true });
    }
  }

  function update(turns, turn) {
    upTo = turns.slice(0, turns.indexOf(turn) + 1);
    past.hidden = upTo.length === turns.length;
    // This is called for every delta, and few of them change the picture.
    const from = upTo
      .map(({ response, trace }) => [response.id, response.status, trace.length])
      .join();
    if (from !== drawnFrom) draw();
    drawnFrom = from;
  }

  return { element, update, focus: () => element.focus() };
}
