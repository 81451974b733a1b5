// Requests, answers and their values in words.

import { parseJson } from "./api.js";
import { h } from "./dom.js";
import { clip, humane } from "./words.js";

// For each kind of review, the field that holds what is reviewed.
const REVIEWED = { plan_review: "plan", output_review: "draft" };

export const isReview = (request) => Object.hasOwn(REVIEWED, request.kind);
export const isToolApproval = (request) => request.kind === "tool_approval";
export const reviewed = (request) => request.request[REVIEWED[request.kind]];

/** Whether a plain message would answer it. */
export const takesText = (request) =>
  isReview(request) ||
  request.kind === "handoff_user_input" ||
  request.answer_schema?.type === "string";

/** The prompt, less what the form shows in a better way. */
export function headline(asked) {
  const { prompt, request } = asked;
  if (isToolApproval(asked)) return `Allow ${request.tool} to run?`;
  if (isReview(asked)) return prompt.split("\n")[0];
  // A request with no prompt of its own gets one that ends by listing its fields.
  const listing = prompt.indexOf(` (${Object.keys(request)[0]}: `);
  return listing > 0 && prompt.endsWith(")") ? prompt.slice(0, listing) : prompt;
}

/** The request's own fields, less what its headline says. */
export function particulars(asked) {
  const { prompt, request } = asked;
  if (isToolApproval(asked)) return request.arguments;
  const unsaid = ([name, value]) => name !== "prompt" || value !== prompt;
  return Object.fromEntries(Object.entries(request).filter(unsaid));
}

const isRecord = (value) => value !== null && typeof value === "object" && !JSON.isRawJSON(value);

// These reorder the text around them, so that an approver would read 12345 where 54321 is sent.
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;
const spelt = (mark) => `<U+${mark.charCodeAt(0).toString(16).toUpperCase()}>`;

function scalar(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (typeof value === "string") return value.replace(REORDERING, spelt);
  return value === null ? "None" : JSON.stringify(value);
}

/** Any JSON value, with labels and nested as it is. */
export function valueView(value) {
  if (!isRecord(value)) return scalar(value);
  if (!Object.keys(value).length) return h("span", { class: "quiet" }, "Empty");
  if (Array.isArray(value)) {
    if (value.length === 1 && !isRecord(value[0])) return scalar(value[0]);
    // Not numbered: "1. 3" reads as a decimal.
    const items = value.map((each) => h("li", {}, valueView(each)));
    return h("ul", { class: "values" }, items);
  }
  const rows = Object.entries(value).map(([name, each]) => [
    h("dt", {}, humane(name)),
    h("dd", { dir: "auto" }, valueView(each)),
  ]);
  return h("dl", {}, rows);
}

/** What tells one request from the next in a list. */
export function gist(request) {
  if (isReview(request)) return clip(reviewed(request), 100);
  const flat = (value) =>
    isRecord(value) ? Object.values(value).map(flat).join(" ") : scalar(value);
  const pairs = Object.entries(particulars(request)).map(([n, v]) => `${humane(n)} ${flat(v)}`);
  return clip(pairs.join(", "), 100);
}

/** `{verdict, detail}`: a yes or a no in a word, if the answer is one, and what else it holds. */
export function readAnswer(request, output) {
  if (request.answer_schema?.type === "string") return { detail: output };
  let value = output;
  try {
    if (typeof output === "string") value = parseJson(output);
  } catch {
    return { detail: output }; // as a person typed it, in another client
  }
  const isOurs = isReview(request) || isToolApproval(request);
  if (isOurs && value?.feedback) return { verdict: "Changes requested", detail: value.feedback };
  const approved = isOurs ? (value?.approved ?? value) : value;
  if (typeof approved !== "boolean") return { detail: valueView(value) };
  if (approved && value.arguments) {
    return { verdict: "Approved with changes", detail: valueView(value.arguments) };
  }
  const [yes, no] = request.kind === "question" ? ["Yes", "No"] : ["Approved", "Denied"];
  return { verdict: approved ? yes : no, detail: value.reason };
}

/** A verdict, in a colour that tells a yes from a no. */
export function verdictTag(verdict) {
  const state = /^(Yes|Approved)/.test(verdict)
    ? "finished"
    : /^(No|Denied)$/.test(verdict) && "failed";
  return h("span", { class: "tag", "data-state": state || "stopped" }, verdict);
}
