// From the rows of traces to a tree of calls, steps and requests, each with its state.
//
// A node is `{type, name, path, address, state, children, turn, start, end}`. Its state is
// running, waiting, finished, failed or stopped.

import { isRunning } from "./responses.js";

const ANSWERS = { answered: "finished", timed_out: "failed", withdrawn: "stopped" };
const URGENCY = ["running", "waiting"];

const topOf = (address) => address.split("/")[0];

/** The top calls that the last of `turns` worked on. A call can span many turns. */
export function runsOf(turns) {
  const nodes = new Map();
  let tops = new Set();
  for (const turn of turns) {
    const rows = turn.trace.filter((row) => row.address && row.type !== "truncated");
    for (const row of rows) record(nodes, row, turn);
    if (rows.length) tops = new Set(rows.map((row) => topOf(row.address)));
    // A response and its trace arrive apart, so a completed one says nothing of its steps.
    const { status } = turn.response;
    if (status === "failed" || status === "cancelled") {
      for (const top of tops) if (nodes.has(top)) cutShort(nodes.get(top), status);
    }
  }
  const runs = [...tops].map((top) => nodes.get(top)).filter(Boolean);
  const live = turns.length > 0 && isRunning(turns.at(-1).response);
  for (const run of runs) settle(run, live);
  return runs;
}

function record(nodes, row, turn) {
  if (!["call", "step", "request", "answer"].includes(row.type)) return;
  const node = nodes.get(row.address) ?? add(nodes, row, turn);
  if (row.type === "answer") {
    Object.assign(node, { state: ANSWERS[row.outcome], outcome: row.outcome, end: row.at });
  } else if (row.type === "request" || row.phase === "started") {
    const state = row.type === "request" ? "waiting" : "running";
    Object.assign(node, { state, turn, start: row.at, end: undefined });
  } else {
    Object.assign(node, { state: row.phase, end: row.at });
  }
  // Work inside a call that had broken off means that it was resumed.
  if (node.state === "running" || row.type === "answer") {
    for (let call = node.parent; call; call = call.parent) call.state = "running";
  }
}

function add(nodes, row, turn) {
  const { address, path } = row;
  const type = row.type === "answer" ? "request" : row.type;
  const name = type === "call" ? path.split("/").at(-1) : (row.name ?? row.kind ?? "request");
  const node = { type, name, path, address, to: row.to, state: "running", children: [], turn };
  let above = address;
  while (above.includes("/") && !node.parent) {
    above = above.slice(0, above.lastIndexOf("/"));
    if (nodes.get(above)?.type === "call") node.parent = nodes.get(above);
  }
  // Its top call began in a turn that has not been read.
  if (above !== address) {
    node.parent ??= add(nodes, { type: "call", address: above, path: topOf(path) }, turn);
  }
  node.parent?.children.push(node);
  nodes.set(address, node);
  return node;
}

function cutShort(node, status) {
  for (const child of node.children) cutShort(child, status);
  if (node.state !== "running" || (node.parent && holdsRequest(node))) return;
  node.state = status === "failed" && !node.parent ? "failed" : "stopped";
}

const holdsRequest = (node) => node.state === "waiting" || node.children.some(holdsRequest);

/** A call that has not ended waits if all that is open inside it waits. */
function settle(node, live) {
  for (const child of node.children) settle(child, live);
  if (node.type !== "call" || node.state !== "running") return;
  const open = node.children.map((child) => child.state);
  if (open.includes("waiting") && !open.includes("running") && (node.parent || !live)) {
    node.state = "waiting";
  }
}

export const flatten = (nodes) => nodes.flatMap((node) => [node, ...flatten(node.children)]);

/** For each path, `{state, calls}`: what is open there, or else how its last call ended. */
export function statesByPath(runs) {
  const states = new Map();
  for (const { type, path, state } of flatten(runs)) {
    if (type !== "call") continue;
    const before = states.get(path) ?? { calls: 0 };
    const open = URGENCY.find((each) => each === state || each === before.state);
    states.set(path, { state: open ?? state, calls: before.calls + 1 });
  }
  return states;
}

/** What a step or a request is called in a picture or a list. */
export function labelOf({ type, name, to }) {
  return type === "request" ? `ask ${name}${to ? ` → ${to}` : ""}` : name;
}
