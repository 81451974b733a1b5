// From the rows of traces to a tree of calls, steps and requests, each with its state.
//
// A node is `{type, name, path, address, state, children, turn, start, end, causes, earlier}`. Its
// state is running, waiting, finished, failed or stopped. `causes` is the row that ended it, and
// `earlier` holds the node as it was in each turn in which it broke off.

import { isRunning } from "./responses.js";

const ANSWERS = { answered: "finished", timed_out: "failed", withdrawn: "stopped" };
const URGENCY = ["running", "waiting", "failed"];
const WAITS = ["request", "wait"];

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
  if (!["call", "step", "answer", ...WAITS].includes(row.type)) return;
  const node = nodes.get(row.address) ?? add(nodes, row, turn);
  if (row.type === "answer") {
    // A timer that runs out has done its job.
    const rang = node.for === "timer" && row.outcome !== "withdrawn";
    const outcome = rang ? "answered" : row.outcome;
    Object.assign(node, { state: ANSWERS[outcome], outcome, end: row.at, causes: row });
  } else if (WAITS.includes(row.type) || row.phase === "started") {
    if (node.turn !== turn && ["failed", "stopped"].includes(node.state)) {
      node.earlier.push({ ...node, earlier: [] });
    }
    const state = WAITS.includes(row.type) ? "waiting" : "running";
    Object.assign(node, { state, turn, start: row.at, end: undefined, causes: {} });
  } else {
    Object.assign(node, { state: row.phase, end: row.at, causes: row });
  }
  // Work inside a call that had broken off means that it was resumed.
  if (node.state === "running" || row.type === "answer") {
    for (let call = node.parent; call; call = call.parent) call.state = "running";
  }
}

function add(nodes, row, turn) {
  const { address, path } = row;
  const type = ["answer", ...WAITS].includes(row.type) ? "request" : row.type;
  const name = type === "call" ? path.split("/").at(-1) : (row.name ?? row.kind);
  const node = { type, name, path, address, to: row.to, for: row.for, state: "running", turn };
  Object.assign(node, { children: [], causes: {}, earlier: [] });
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

/** The error for which a turn failed, if its trace is at hand. */
export const failureIn = (trace) => trace.findLast((row) => row.type === "failure")?.error;

export const flatten = (nodes) => nodes.flatMap((node) => [node, ...flatten(node.children)]);

/** The state of several nodes as one: what is open or has failed, or else how the last ended. */
export function stateOf(nodes) {
  const urgent = URGENCY.find((state) => nodes.some((node) => node.state === state));
  return urgent ?? nodes.at(-1)?.state ?? "idle";
}

/** What a step or a request is called in a picture or a list. */
export function labelOf(node) {
  if (node.type !== "request") return node.name;
  if (!node.name && !node.for) return "an earlier wait"; // It began in a turn that was not read.
  if (node.for) return node.for === "timer" ? "sleep" : `wait for ${node.name}`;
  return `ask ${node.name}${node.to ? ` → ${node.to}` : ""}`;
}
