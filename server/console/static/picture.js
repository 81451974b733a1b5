// A workflow as SVG: its graph, with sub-workflows nested, or the tree of its calls.

import { showCauses } from "./causes.js";
import { svg } from "./dom.js";
import { arrange } from "./layout.js";
import { flatten, labelOf, stateOf } from "./trace.js";
import { clip } from "./words.js";

const HEIGHT = 32;
const PADDING = 14;
const INDENT = 26;
const MOST_CHILDREN = 40;
// A state has a shape as well as a colour.
const MARKS = {
  idle: "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  running: "M0-4.5A4.5 4.5 0 1 1-4.5 0",
  waiting: "M-2.5-4v8M2.5-4v8",
  finished: "M-4.5 0l3 3.5l6-7",
  failed: "M-4-4l8 8M4-4l-8 8",
  stopped: "M-3.5-3.5h7v7h-7z",
};

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(text).width);
}

const at = (x, y) => ({ transform: `translate(${x} ${y})` });

export function markIcon(state) {
  const attributes = { viewBox: "-7 -7 14 14", width: 14, height: 14, "aria-hidden": "true" };
  return svg("svg", { ...attributes, "data-state": state }, mark(state));
}

const mark = (state) => svg("path", { class: "mark", d: MARKS[state] });

/** What makes a node open its details, by pointer or by keyboard. */
function opening(label, nodes) {
  function open(event) {
    if (event.type === "keydown" && !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    showCauses(label, nodes);
  }
  return { tabindex: 0, onclick: open, onkeydown: open, "data-address": nodes[0].address };
}

/** The size of a box that stands for these nodes, and `draw(...inside)`, for once it is placed. */
function box(name, label, nodes, kind, inner) {
  const [text, state] = [clip(label, 34), stateOf(nodes)];
  const made = {
    name,
    width: Math.max(widthOf(text, "500 13px") + 42, inner ? inner.width + 2 * PADDING : 0),
    height: inner ? HEIGHT + 4 + inner.height + PADDING : HEIGHT,
    draw: (...inside) =>
      svg(
        "g",
        {
          class: `node ${kind}`,
          "data-state": state,
          role: inner ? "group" : nodes.length ? "button" : "img",
          ...(nodes.length > 0 && opening(label, nodes)),
          "aria-label": state === "idle" ? label : `${label}: ${state}`,
          ...at(made.x, made.y),
        },
        svg("title", {}, label),
        svg("rect", { width: made.width, height: made.height, rx: kind === "request" ? 16 : 8 }),
        svg("g", at(17, HEIGHT / 2), mark(state)),
        svg("text", { x: 30, y: HEIGHT / 2 }, text),
        inner && svg("g", at((made.width - inner.width) / 2, HEIGHT + 4), inside),
      ),
  };
  return made;
}

/** A workflow's parts. One that calls itself is not drawn inside itself. */
export const partsOf = (outline) => outline.parts.filter((part) => part.name !== outline.name);

/** A pattern asks its manager in steps of its own, so the trace has no call of the manager. */
function managerSteps(outline, part, calls) {
  const { edges } = outline;
  if (!edges.length || edges.some((edge) => edge.source !== part.name)) return [];
  const own = calls.flatMap((call) => call.children);
  return own.filter((node) => node.type === "step" && node.name.startsWith("model:"));
}

function shape(outline, path, byPath, steps = []) {
  const calls = byPath.get(path) ?? [];
  const failed = calls.filter((call) => call.state === "failed").length;
  const count = calls.length > 1 ? ` ×${calls.length}${failed ? `, ${failed} failed` : ""}` : "";
  const label = outline.name + count;
  const parts = partsOf(outline).map((part) =>
    shape(part, `${path}/${part.name}`, byPath, managerSteps(outline, part, calls)),
  );
  if (!parts.length) return box(outline.name, label, [...calls, ...steps], "call");

  const edges = paired(outline.edges);
  // An edge may name what is no part: the workflow itself, or a pattern's own actor.
  for (const name of new Set(edges.flatMap((edge) => [edge.source, edge.target]))) {
    if (!parts.some((part) => part.name === name)) {
      const nodes = name === outline.name ? calls : byPath.get(`${path}/${name}`);
      parts.push(box(name, name, nodes ?? [], "call"));
    }
  }
  const made = box(outline.name, label, calls, "group", arrange(parts, edges));
  const drawFrame = made.draw;
  made.draw = () =>
    drawFrame(
      edges.map(line),
      edges.map(caption),
      parts.map((part) => part.draw()),
    );
  return made;
}

/** Two edges that go both ways under one label become one, with two heads. */
function paired(edges) {
  const kept = [];
  for (const { source, target, label } of edges) {
    const twin = kept.find((e) => e.source === target && e.target === source && e.label === label);
    const labelWidth = label && widthOf(clip(label, 20), "11px") + 8;
    if (twin) twin.bothWays = true;
    else kept.push({ source, target, label, labelWidth: labelWidth || 0 });
  }
  return kept;
}

function line({ source, target, label, points, loop, bothWays }) {
  const curves = points.slice(1).map(([x, y], n) => {
    const [fromX, fromY] = points[n];
    const level = (fromY + y) / 2;
    return y === fromY ? "" : `C${fromX} ${level} ${x} ${level} ${x} ${y}`;
  });
  const words = `${source} to ${target}${bothWays ? " and back" : ""}${label && `: ${label}`}`;
  return svg("path", {
    class: "edge",
    d: `M${points[0]}${loop ? `C${points.slice(1).join(" ")}` : curves.join("")}`,
    "marker-end": "url(#arrow)",
    "marker-start": bothWays && "url(#arrow)",
    role: "img",
    "aria-label": words,
  });
}

function caption({ label, labelAt: [x, y] }) {
  return label && svg("text", { class: "caption", x, y, "aria-hidden": "true" }, clip(label, 20));
}

function canvas(label, { width, height }, ...children) {
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, orient: "auto-start-reverse" };
  const element = svg(
    "svg",
    {
      class: "picture",
      viewBox: `-2 -2 ${width + 4} ${height + 4}`,
      role: "group",
      "aria-label": label,
    },
    svg(
      "marker",
      { ...head, markerWidth: 5.5, markerHeight: 5.5 },
      svg("path", { d: "M0 0L8 4L0 8z" }),
    ),
    children,
  );
  element.style.setProperty("--width", `${width + 4}px`);
  return element;
}

export function graphPicture(outline, runs) {
  const calls = flatten(runs).filter((node) => node.type === "call");
  const byPath = Map.groupBy(calls, (node) => node.path);
  const whole = Object.assign(shape(outline, outline.name, byPath), { x: 0, y: 0 });
  return canvas(`The graph of ${outline.name}`, whole, whole.draw());
}

export function treePicture(name, runs) {
  const [boxes, twigs] = [[], []];
  function grow(node, parent) {
    const made = box(node.name, labelOf(node), [node], node.type);
    Object.assign(made, { x: parent ? parent.x + INDENT + 8 : 0, y: boxes.length * (HEIGHT + 8) });
    boxes.push(made);
    if (parent) {
      const d = `M${parent.x + 17} ${parent.y + HEIGHT}V${made.y + HEIGHT / 2 - 6}q0 6 6 6H${made.x}`;
      twigs.push(svg("path", { class: "edge", d }));
    }
    // Of a long loop, the latest rounds and whatever is still open.
    const old = node.children.length - MOST_CHILDREN;
    const shown = node.children.filter((child, n) => n >= old || child.state !== "finished");
    const hidden = node.children.length - shown.length;
    if (hidden) {
      const rest = { type: "step", state: "finished", children: [], causes: {} };
      grow({ name: `${hidden} earlier`, ...rest }, made);
    }
    for (const child of shown) grow(child, made);
  }
  for (const run of runs) grow(run);
  const width = boxes.reduce((most, each) => Math.max(most, each.x + each.width), 0);
  const size = { width, height: boxes.at(-1).y + HEIGHT };
  return canvas(
    `The calls of ${name}`,
    size,
    twigs,
    boxes.map((each) => each.draw()),
  );
}
