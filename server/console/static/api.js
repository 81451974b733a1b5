// The public HTTP API, found relative to the page, so that any prefix works.

import * as session from "./session.js";

export class ApiError extends Error {
  /** `status` is 0 if no reply came. */
  constructor(status, { message, code, param, reason }) {
    super(message);
    Object.assign(this, { status, code, param, reason });
  }

  /** Whether the same request may well work a little later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

export const url = (path) => new URL(`v1/${path}`, location.href).href;

/** A path with a query, which leaves out what is empty. */
export function withQuery(path, query) {
  return `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
}

export const requestPath = (id) => `requests/${encodeURIComponent(id)}`;

/** A response's id holds that of its conversation. */
export const conversationOf = (responseId) => `conv_${responseId.slice(5, 29)}`;

export const conversationPath = (id) => `conversations/${encodeURIComponent(id)}`;

/** Not `randomUUID`, which a page served over plain HTTP lacks. */
export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const responsePath = (id) => `responses/${encodeURIComponent(id)}`;

/** Keeps an integer past 2^53 exact: an approver must see the number that was asked about. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, { source = "" } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

/** The network's failures as an ApiError. */
async function reaching(work, signal) {
  try {
    return await work;
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, { message: "The server cannot be reached." });
  }
}

async function send(path, options = {}) {
  const { method = "GET", body, signal, idempotencyKey, key = session.key() } = options;
  const headers = {
    ...(key && { authorization: `Bearer ${key}` }),
    ...(idempotencyKey && { "idempotency-key": idempotencyKey }),
    ...(body && { "content-type": "application/json" }),
  };
  const init = { method, headers, signal, cache: "no-store", body: JSON.stringify(body) };
  const reply = await reaching(fetch(url(path), init), signal);
  if (reply.ok) {
    dispatchEvent(new Event("reached"));
    return reply;
  }
  // A proxy's refusal is not JSON.
  const refusal = (await reply.json().catch(() => null))?.error;
  const message = refusal?.message ?? `The server answered with status ${reply.status}.`;
  if (reply.status === 401 && key === session.key()) {
    dispatchEvent(new CustomEvent("keyrefused", { detail: key && message }));
  }
  throw new ApiError(reply.status, { ...refusal, message });
}

export async function call(path, options) {
  const reply = await send(path, options);
  return parseJson(await reaching(reply.text(), options?.signal));
}

export async function download(path) {
  return reaching((await send(path)).blob());
}

/** The first `pages` of a list, as `{entries, more}`. */
export async function readList(path, query, { signal, pages = 1 }) {
  const entries = [];
  let page = { has_more: true };
  while (page.has_more && pages-- > 0) {
    page = await call(withQuery(path, { ...query, after: page.last_id }), { signal });
    entries.push(...page.data);
  }
  return { entries, more: page.has_more };
}

/** Server-sent events. EventSource would do, but it can send neither a key nor a body. */
export async function* events(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { value, done } = await reaching(reader.read(), options.signal);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

/** Waits, though not past the network's return, and then for as long as the tab is hidden. */
export async function rest(seconds, signal) {
  const over = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, seconds * 1000);
    addEventListener("online", resolve, { signal: over.signal });
  });
  over.abort();
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
  signal.throwIfAborted();
}

/** Does some work now, and again after each rest, until the view is left. */
export async function repeat(seconds, signal, work) {
  while (!signal.aborted) {
    await work();
    await rest(seconds, signal).catch(() => {}); // It fails only when the view is left.
  }
}
