// One line of responses, kept in step with the server. It knows nothing of the page.

import { ApiError, call, events, responsePath, rest } from "./api.js";
import { apply, isBroken, isPaused, isRunning } from "./responses.js";

const TURNS_AT_A_TIME = 25;
const TRACE_SECONDS = 0.5;
const LONGEST_REST_SECONDS = 10;

export class Thread {
  /** Each is `{response, input, trace}`, the oldest first. */
  turns = [];
  /** The id of the response before the first turn, if that is still to be read. */
  earlier = null;
  sending = false;
  /** What keeps it from being in step, if anything. */
  trouble = null;

  #agent;
  #traced;
  #signal;
  #changed;
  #catchingUp = null;

  constructor(agent, { traced, signal, changed }) {
    this.#agent = agent;
    this.#traced = traced;
    this.#signal = signal;
    this.#changed = () => signal.aborted || changed();
  }

  get head() {
    return this.turns.at(-1);
  }

  get running() {
    return this.head !== undefined && isRunning(this.head.response);
  }

  /** Reads the line that ends with this response, and picks up its stream if it still runs. */
  async open(id) {
    this.earlier = id;
    await this.readEarlier();
    this.#attend(this.head);
  }

  async readEarlier() {
    const found = [];
    let id = this.earlier;
    while (id && found.length < TURNS_AT_A_TIME) {
      try {
        found.unshift(await this.#read(id));
        id = found[0].response.previous_response_id;
      } catch (error) {
        // A deleted response leaves its descendants working.
        if (error.status !== 404 || !(found.length || this.head)) throw error;
        id = null;
      }
    }
    this.earlier = id;
    this.turns.unshift(...found);
    this.#changed();
  }

  /** Returns once the turn is admitted, and throws if it is refused. */
  async send(input) {
    this.sending = true;
    this.#changed();
    try {
      await (this.#mayBeContinued() ? this.#catchUp() : this.#catchingUp);
      const body = {
        model: this.#agent,
        previous_response_id: this.head?.response.id,
        input,
        stream: true,
        background: true, // so it outlives a reload, even where a disconnect cancels other turns
      };
      const stream = events("responses", { method: "POST", body, signal: this.#signal });
      const { value: first } = await stream.next();
      if (!first?.response) throw new ApiError(0, first ?? { message: "The reply was cut off." });
      this.turns.push({ response: first.response, input, trace: [] });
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

  #call(path, method) {
    return call(path, { method, signal: this.#signal });
  }

  async #read(id) {
    const response = await this.#call(responsePath(id));
    const [input, trace] = await Promise.all([
      this.#call(`${responsePath(id)}/input_items?order=asc&limit=100`),
      this.#trace(id),
    ]);
    // A running response's items come again, from the start of its stream.
    if (isRunning(response)) response.output = [];
    return { response, input: input.data, trace };
  }

  async #trace(id) {
    return this.#traced ? (await this.#call(`${responsePath(id)}/trace`)).data : [];
  }

  /** Follows a turn to its end, then watches for an approver or a deadline to continue it. */
  async #attend(turn, stream) {
    try {
      await this.#follow(turn, stream);
      for (let seconds = 1; ; seconds = Math.min(seconds * 1.2, LONGEST_REST_SECONDS)) {
        if (this.head !== turn || !this.#mayBeContinued()) return;
        await this.#patiently(() => (this.sending || this.head !== turn ? null : this.#catchUp()));
        await rest(seconds, this.#signal);
      }
    } catch (error) {
      this.#report(error);
    }
  }

  #mayBeContinued() {
    const response = this.head?.response;
    return response && !isRunning(response) && (isPaused(response) || isBroken(response));
  }

  #catchUp() {
    this.#catchingUp ??= this.#readSuccessors().finally(() => (this.#catchingUp = null));
    return this.#catchingUp;
  }

  async #readSuccessors() {
    const from = this.head;
    while (this.#mayBeContinued()) {
      const { response } = this.head;
      response.next_response_id ??= (await this.#call(responsePath(response.id))).next_response_id;
      if (!response.next_response_id) break;
      this.turns.push(await this.#read(response.next_response_id));
      this.#changed();
      await this.#follow(this.head);
    }
    if (this.head !== from) this.#attend(this.head);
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
