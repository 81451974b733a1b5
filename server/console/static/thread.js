// One line of responses, kept in step with the server. It knows nothing of the page.

import * as api from "./api.js";
import { apply, isBroken, isPaused, isRunning } from "./responses.js";
import { draft, setDraft } from "./session.js";

const { ApiError, call, conversationOf, conversationPath, events, responsePath, rest } = api;

const TURNS_AT_A_TIME = 25;
const TRACE_SECONDS = 0.5;
const LONGEST_REST_SECONDS = 10;
// The name of the draft that holds a request whose reply has not come.
const UNCONFIRMED = "unconfirmed";

async function readAll(path, query, signal) {
  return (await api.readList(path, { ...query, limit: 100 }, { signal, pages: Infinity })).entries;
}

/** The branches of a chat, the latest first. */
export const readBranches = (conversation, signal) =>
  readAll(`${conversationPath(conversation)}/branches`, {}, signal);

export class Thread {
  /** Each is `{response, input, trace}`, the oldest first. */
  turns = [];
  /** The ids of the responses before the first turn that are still to be read. */
  earlier = [];
  branches = [];
  /** By response id, what the branches say of it: whether it is held, and what set it going. */
  facts = new Map();
  sending = false;
  /** What keeps it from being in step, if anything. */
  trouble = null;

  #agent;
  #traced;
  #signal;
  #changed;
  /** It stays at its head, though the chat went on from there: a branch is about to be made. */
  #pinned;
  #catchingUp = null;

  constructor(agent, { traced, pinned, signal, changed }) {
    this.#agent = agent;
    this.#traced = traced;
    this.#pinned = pinned;
    this.#signal = signal;
    this.#changed = () => signal.aborted || changed();
    // Another tab may have gone on meanwhile.
    addEventListener("focus", () => this.refresh(), { signal });
  }

  get head() {
    return this.turns.at(-1);
  }

  get running() {
    return this.head !== undefined && isRunning(this.head.response);
  }

  /** Reads the latest line through this response, and picks up its stream if it still runs. */
  async open(id) {
    await this.#patiently(async () => {
      const line = await this.#lineThrough(id);
      this.earlier = this.#pinned ? line.slice(0, line.indexOf(id) + 1) : line;
      await this.readEarlier();
    });
    this.#attend(this.head);
  }

  async readEarlier() {
    const ids = this.earlier.slice(-TURNS_AT_A_TIME);
    this.turns.unshift(...(await Promise.all(ids.map((id) => this.#read(id)))));
    this.earlier = this.earlier.slice(0, -ids.length);
    this.#changed();
  }

  /** Shows what has happened elsewhere, without waiting for the next look. */
  async refresh() {
    if (!this.head || this.sending) return;
    await this.#patiently(() => this.#catchUp()).catch((error) => this.#report(error));
  }

  /** Returns once the turn is admitted, and throws if it is refused. */
  async send(input, metadata) {
    this.sending = true;
    this.#changed();
    try {
      const request = this.#unconfirmed(input) ?? (await this.#compose(input, metadata));
      const { first, stream } = await this.#post(request);
      this.#pinned = false;
      // A request that is sent again may have been found meanwhile.
      if (this.turns.some(({ response }) => response.id === first.id)) return;
      this.turns.push({ response: first, input, trace: [] });
      this.#attend(this.head, stream);
    } finally {
      this.sending = false;
      this.#changed();
    }
  }

  /** The stream then ends by itself, with what had been said. */
  async stop() {
    await this.#call(`${responsePath(this.head.response.id)}/cancel`, "POST");
  }

  /** The same input, sent from this line with no reply, goes again as it was, and so runs once. */
  #unconfirmed(input) {
    const request = draft(UNCONFIRMED);
    const { model, input: sent, previous_response_id: from } = request?.body ?? {};
    const fromHere = from ? this.turns.some(({ response }) => response.id === from) : !this.head;
    const same = model === this.#agent && JSON.stringify(sent) === JSON.stringify(input);
    return same && fromHere ? request : null;
  }

  async #compose(input, metadata) {
    const seen = this.head;
    if (seen) await this.#catchUp();
    if (this.head !== seen && !this.#stillFits(input, seen)) {
      throw new Error("This chat has moved on, so nothing was sent. Read what is new first.");
    }
    const body = {
      model: this.#agent,
      previous_response_id: this.head?.response.id,
      input,
      metadata,
      stream: true,
      background: true, // so it outlives a reload, even where a disconnect cancels other turns
    };
    return { body, idempotencyKey: api.newIdempotencyKey() };
  }

  /** Whether what was written after one turn can go after the turns that have come since. */
  #stillFits(input, seen) {
    if (this.running || !input.length) return false;
    const [before, now] = [seen, this.head].map(({ response }) =>
      response.pending.filter(({ type }) => type === "request").map(({ id }) => id),
    );
    const answered = input[0].call_id ?? input[0].approval_request_id;
    // A message must not be spent on a question that its writer has not read.
    return answered ? now.includes(answered) : now.every((id) => before.includes(id));
  }

  async #post(request) {
    setDraft(UNCONFIRMED, request);
    try {
      const stream = events("responses", { method: "POST", ...request, signal: this.#signal });
      const { value } = await stream.next();
      if (!value?.response) throw new ApiError(0, value ?? { message: "The reply was cut off." });
      setDraft(UNCONFIRMED, null);
      return { first: value.response, stream };
    } catch (error) {
      if (error instanceof ApiError && !error.passing) setDraft(UNCONFIRMED, null);
      throw error;
    }
  }

  #call(path, method) {
    return call(path, { method, signal: this.#signal });
  }

  async #lineThrough(id) {
    this.branches = await readBranches(conversationOf(id), this.#signal);
    const lines = this.branches.map((branch) => branch.responses);
    this.facts = new Map(lines.flat().map((each) => [each.id, each]));
    const line = lines.find((responses) => responses.some((each) => each.id === id));
    return line?.map((each) => each.id) ?? [id];
  }

  async #read(id) {
    const response = await this.#call(responsePath(id));
    const [input, trace] = await Promise.all([
      readAll(`${responsePath(id)}/input_items`, { order: "asc" }, this.#signal),
      this.#trace(id),
    ]);
    // A running response's items come again, from the start of its stream.
    if (isRunning(response)) response.output = [];
    return { response, input, trace };
  }

  async #trace(id) {
    return this.#traced ? (await this.#call(`${responsePath(id)}/trace`)).data : [];
  }

  /** Follows a turn to its end, then watches for someone or something else to continue it. */
  async #attend(turn, stream) {
    try {
      const wasRunning = isRunning(turn.response);
      await this.#follow(turn, stream);
      if (wasRunning) await this.#patiently(() => this.#lineThrough(turn.response.id));
      for (let seconds = 1; ; seconds = Math.min(seconds * 1.2, LONGEST_REST_SECONDS)) {
        await rest(seconds, this.#signal);
        if (this.head !== turn || !(isPaused(turn.response) || isBroken(turn.response))) return;
        await this.refresh();
      }
    } catch (error) {
      this.#report(error);
    }
  }

  #catchUp() {
    this.#catchingUp ??= this.#readLater().finally(() => (this.#catchingUp = null));
    return this.#catchingUp;
  }

  async #readLater() {
    if (this.#pinned || this.running) return;
    const from = this.head;
    const { id } = from.response;
    // The summary costs the server the same however long the chat is, so it is asked first.
    const chat = await this.#call(`${conversationPath(conversationOf(id))}?include=summary`);
    if (chat.last_response_id === id) return;
    const line = await this.#lineThrough(id);
    const later = await Promise.all(line.slice(line.indexOf(id) + 1).map((n) => this.#read(n)));
    if (!later.length || this.head !== from) return;
    this.turns.push(...later);
    this.#changed();
    this.#attend(this.head);
  }

  async #follow(turn, stream) {
    if (!isRunning(turn.response)) return;
    const path = responsePath(turn.response.id);
    this.#keepTracing(turn).catch((error) => this.#report(error));
    let last = stream ? 0 : -1;
    await this.#patiently(async () => {
      let source = stream;
      stream = null;
      if (!source && last >= 0) {
        // It may have ended meanwhile, and the log of its events may be gone.
        const response = await this.#call(path);
        if (!isRunning(response)) return (turn.response = response);
      }
      source ??= events(`${path}?stream=true&starting_after=${last}`, { signal: this.#signal });
      for await (const event of source) {
        last = event.sequence_number;
        turn.response = apply(turn.response, event);
        this.#report(null);
      }
      if (isRunning(turn.response)) throw new ApiError(0, { message: "The stream was cut off." });
    });
  }

  /** The last read is made after the turn has ended, and so is complete. */
  async #keepTracing(turn) {
    for (let ended = !this.#traced; !ended;) {
      ended = !isRunning(turn.response);
      turn.trace = await this.#patiently(() => this.#trace(turn.response.id));
      this.#changed();
      // It comes whole each time, so a long one is asked for less often.
      const seconds = TRACE_SECONDS * (1 + turn.trace.length / 1000);
      if (isRunning(turn.response)) await rest(seconds, this.#signal);
    }
  }

  /** Tries again while the server is away or busy. */
  async #patiently(work) {
    for (let seconds = 0.5; ; seconds = Math.min(seconds * 1.5, LONGEST_REST_SECONDS)) {
      try {
        const result = await work();
        this.#report(null);
        return result;
      } catch (error) {
        if (!error.passing) throw error;
        this.#report(error);
        await rest(seconds, this.#signal);
      }
    }
  }

  #report(trouble) {
    // What will not pass by itself stays on show.
    if (this.trouble === null || this.trouble.passing) this.trouble = trouble;
    this.#changed();
  }
}
