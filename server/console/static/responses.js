// Reading the protocol's objects, and building a response up from its events.

import { parseJson } from "./api.js";

// How the server ends its word that a request waits for someone else.
const REFERENCE = /\s*\[ref call_\w+\]$/;

export const isRunning = ({ status }) => status === "queued" || status === "in_progress";

export const isBroken = ({ status }) => status === "failed" || status === "cancelled";

export const isWaitingNotice = (item) => item.type === "message" && REFERENCE.test(rawText(item));

export const isPaused = ({ output }) =>
  output.some((item) => requestOf(item) || isWaitingNotice(item));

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
    case "response.reasoning_summary_text.delta":
      (item.summary[0] ??= { text: "" }).text += event.delta;
      break;
  }
  return response;
}
