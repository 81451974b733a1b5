// The public HTTP API, found relative to the page, so that any prefix works.

import * as session from "./session.js";

export class ApiError extends Error {
  /** `status` is 0 if no reply came. */
  constructor(status, { message, code, param, response_id }) {
    super(message);
    Object.assign(this, { status, code, param, responseId: response_id });
  }

  /** Whether the same request may well work a little later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

export const url = (path) => new URL(`v1/${path}`, location.href).href;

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

async function send(path, { method = "GET", body, signal, key = session.key() } = {}) {
  const headers = {
    ...(key && { authorization: `Bearer ${key}` }),
    ...(body && { "content-type": "application/json" }),
  };
  const options = { method, headers, signal, cache: "no-store", body: JSON.stringify(body) };
  const reply = await reaching(fetch(url(path), options), signal);
  if (reply.ok) return reply;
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

/** Waits, and then waits on for as long as nobody is looking at this tab. */
export async function rest(seconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
  signal.throwIfAborted();
}
