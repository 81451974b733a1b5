// Reading the protocol's objects, and building a response up from its events.

import { call, parseJson, responsePath, rest } from "./api.js";

const RUN_SECONDS = 1;

// How the server ends its word that a request waits for someone else.
const REFERENCE = /\s*\[ref call_\w+\]$/;

export const isRunning = ({ status }) => status === "queued" || status === "in_progress";

export const isBroken = ({ status }) => status === "failed" || status === "cancelled";

export const isWaitingNotice = (item) => item.type === "message" && REFERENCE.test(rawText(item));

export const isPaused = ({ pending }) => pending.length > 0;

/** Whether it can be answered only once, and so be withdrawn. */
export const isOnceOnly = ({ kind }) => kind !== "handoff_user_input" && kind !== "client_tool";

export const isRefusal = (item) => item.content?.some?.((part) => part.type === "refusal") ?? false;

export const annotationsOf = (item) =>
  item.content?.flatMap((part) => part.annotations ?? []) ?? [];

export const textOf = (item) =>
  item.role === "assistant" && isWaitingNotice(item)
    ? rawText(item).replace(REFERENCE, "").trim()
    : rawText(item);

function rawText(item) {
  const parts = "output" in item ? item.output : (item.content ?? item.summary ?? []);
  if (typeof parts === "string") return parts;
  if (!Array.isArray(parts)) return JSON.stringify(parts);
  return parts.map((part) => part.text ?? part.refusal ?? `[${part.type}]`).join("");
}

/** The requests of an ended response, each in the shape that the inbox lists. */
export const requestsOf = (response) =>
  isRunning(response) ? [] : response.output.map(requestOf).filter(Boolean);

function requestOf(item) {
  if (item.type === "mcp_approval_request") {
    const request = { tool: item.name, arguments: parseJson(item.arguments) };
    return { call_id: item.id, kind: "tool_approval", prompt: "", request, mcp: true };
  }
  if (item.type !== "function_call") return null;
  if (item.name === "request_info") return { call_id: item.call_id, ...parseJson(item.arguments) };
  // Another client began this chat, and declared a tool that it runs itself.
  return {
    call_id: item.call_id,
    kind: "client_tool",
    prompt: `What does ${item.name} return?`,
    request: { arguments: item.arguments },
    answer_schema: { type: "string" },
  };
}

export function answerItem({ call_id, mcp }, output) {
  if (!mcp) return { type: "function_call_output", call_id, output };
  const { approved, reason } = JSON.parse(output);
  return { type: "mcp_approval_response", approval_request_id: call_id, approve: approved, reason };
}

/** Reads a response until it has ended, through any outage. */
export async function untilEnded(id, signal) {
  while (true) {
    try {
      const response = await call(responsePath(id), { signal });
      if (!isRunning(response)) return response;
    } catch (error) {
      if (!error.passing) throw error;
    }
    await rest(RUN_SECONDS, signal);
  }
}

/** The response after one more event. */
export function apply(response, event) {
  if (event.response) {
    return isRunning(event.response)
      ? { ...event.response, output: response.output }
      : event.response;
  }
  const item = response.output[event.output_index];
  switch (event.type) {
    case "response.output_item.added":
    case "response.output_item.done":
      response.output[event.output_index] = event.item;
      break;
    case "response.output_text.delta":
      (item.content[0] ??= { text: "" }).text += event.delta;
      break;
    case "response.refusal.delta":
      (item.content[0] ??= { type: "refusal", refusal: "" }).refusal += event.delta;
      break;
    case "response.reasoning_summary_text.delta":
      (item.summary[0] ??= { text: "" }).text += event.delta;
      break;
  }
  return response;
}
