// The chat with one agent, beside the picture of its workflow.

import { composer } from "./composer.js";
import { copyAsCurl } from "./curl.js";
import { announce, button, fill, h } from "./dom.js";
import { chatLink } from "./places.js";
import { requestForm, takesText } from "./request.js";
import { answerItem, isRunning, requestsOf, textOf } from "./responses.js";
import { rememberChat } from "./session.js";
import { Thread } from "./thread.js";
import { turnView } from "./turn.js";
import { clip } from "./words.js";
import { workflowPanel } from "./workflow.js";

const NEAR_THE_END = 60;

export function chatView(agent, place, { caller, signal, onTurnEnd }) {
  const traced = !caller?.user || caller.roles.includes("operator");
  const thread = new Thread(agent.id, { traced, signal, changed });
  const views = new Map();
  // By call id, so that what is typed into one form survives the answer to another.
  let forms = new Map();
  let [at, latest, opened] = [place.response, place.latest, !place.response];
  let [inspected, announced, frame, shownTrouble] = [null, null, 0, null];

  const panel = workflowPanel(agent, { traced, showLatest: () => inspect(null) });
  const box = composer({
    send: (content) => attempt(() => thread.send([{ type: "message", role: "user", content }])),
    stop: () => attempt(() => thread.stop()),
  });
  const turns = h("ol", { class: "turns", "aria-label": "Turns" });
  const earlier = button("Show earlier turns", readEarlier, { class: "plain earlier" });
  const welcome = h(
    "div",
    { class: "welcome" },
    h("h2", {}, `Chat with ${agent.id}`),
    h(
      "p",
      { class: "quiet" },
      "Send a message to begin. If it needs an answer, a form appears here.",
    ),
  );
  const scroller = h("div", { class: "scroller", tabindex: -1 }, earlier, welcome, turns);
  const problem = h("p", { class: "banner error", role: "alert" });
  const trouble = h("p", { class: "banner", role: "status" });
  const branching = h(
    "p",
    { class: "banner" },
    "What you send next begins a new branch. ",
    h("a", { href: chatLink(agent.id, latest) }, "Back to the latest"),
  );
  const flip = button("Workflow", () => showPanel(flip.ariaPressed !== "true"), {
    class: "flip",
    "aria-pressed": "false",
  });
  const element = h(
    "div",
    { class: "chat" },
    h(
      "header",
      {},
      h("div", {}, h("h1", {}, agent.id), h("p", { class: "quiet" }, agent.description)),
      flip,
      h("a", { class: "button", href: chatLink(agent.id) }, "New chat"),
    ),
    h(
      "section",
      { class: "talk", "aria-label": "Chat" },
      scroller,
      branching,
      trouble,
      problem,
      box.element,
    ),
    panel.element,
  );

  /** On a touch screen, the box would bring up a keyboard over what is about to be said. */
  function focus() {
    (matchMedia("(pointer: coarse)").matches ? scroller : box).focus();
  }

  function showPanel(shown) {
    flip.ariaPressed = String(shown);
    element.classList.toggle("flipped", shown);
  }

  function inspect(turn) {
    inspected = turn;
    showPanel(true);
    render();
    panel.focus();
  }

  async function readEarlier() {
    earlier.disabled = true;
    await attempt(() => thread.readEarlier());
    earlier.disabled = false;
  }

  function explain(error) {
    if (error.code !== "already_continued") return error.message;
    return [
      "This pause can be continued only once, and it has been. ",
      h("a", { href: chatLink(agent.id, error.responseId) }, "See what came of it"),
    ];
  }

  async function attempt(work) {
    fill(problem);
    try {
      await work();
      return true;
    } catch (error) {
      fill(problem, explain(error));
      return false;
    }
  }

  function viewOf(turn) {
    const findRequest = (id) =>
      thread.turns.flatMap(({ response }) => requestsOf(response)).find((r) => r.call_id === id);
    return turnView(turn, {
      findRequest,
      branch: () => (location.hash = chatLink(agent.id, turn.response.id, latest ?? at)),
      copy: () => copyAsCurl(turn, caller !== null),
      inspect: () => inspect(turn),
      resume: () => thread.sending || attempt(() => thread.send([]).then(focus)),
    });
  }

  function formOf(request) {
    async function send(output) {
      if (thread.sending || thread.running) throw new Error("Wait for the turn that is running.");
      await thread.send([answerItem(request, output)]);
      focus();
    }
    return forms.get(request.call_id) ?? requestForm(request, { send, explain });
  }

  /** The address follows the head at once: a hidden tab draws no frames, but may be reloaded. */
  function changed() {
    const id = thread.head?.response.id;
    if (id && id !== at) {
      const title = clip(thread.head.input.map(textOf).join(" "), 80) || agent.id;
      rememberChat({ agent: agent.id, response: id, title }, latest ? null : at);
      [at, latest, inspected] = [id, undefined, null];
      history.replaceState(null, "", chatLink(agent.id, id));
    }
    frame ||= requestAnimationFrame(render);
  }

  function render() {
    frame = 0;
    const { head, running, sending } = thread;
    const { scrollHeight, scrollTop, clientHeight } = scroller;
    const follows = sending || scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
    thread.turns.forEach((turn, index) => {
      if (!views.has(turn)) {
        views.set(turn, viewOf(turn));
        turns.insertBefore(views.get(turn).element, turns.children[index] ?? null);
      }
      const isOutside = thread.turns[index - 1]?.response.next_response_id === turn.response.id;
      views.get(turn).update({ isHead: turn === head, isOutside });
    });
    const { asked, replyTo } = pending(head);
    showForms(asked);
    welcome.hidden = Boolean(at);
    earlier.hidden = !(head && thread.earlier);
    branching.hidden = !latest;
    if (thread.trouble !== shownTrouble) {
      shownTrouble = thread.trouble;
      fill(trouble, shownTrouble?.message, shownTrouble?.passing && " Trying again…");
    }
    const placeholder = replyTo ? `Reply to ${replyTo}` : `Message ${agent.id}`;
    box.update({ running, busy: running || sending || !opened, placeholder });
    panel.update(thread.turns, inspected ?? head);
    if (follows) scroller.scrollTop = scroller.scrollHeight;
    if (head && !running && announced !== head) {
      announced = head;
      // A form that is taller than the view is read from its top.
      const top = views.get(head).requests.offsetTop - NEAR_THE_END;
      if (follows && asked.length) scroller.scrollTop = Math.min(scroller.scrollTop, top);
      tell(head, asked);
    }
  }

  function showForms(asked) {
    const { head } = thread;
    for (const [turn, { requests }] of views) {
      if (turn !== head && requests.firstChild) fill(requests);
    }
    if (!head || isRunning(head.response)) return;
    forms = new Map(asked.map((request) => [request.call_id, formOf(request)]));
    const { requests } = views.get(head);
    if (!requests.firstChild)
      fill(
        requests,
        [...forms.values()].map((form) => form.element),
      );
    // Only the trace says whom a request is for.
    for (const row of thread.turns.flatMap((turn) => turn.trace)) {
      if (row.type === "request") forms.get(row.call_id)?.address(row.to);
    }
  }

  /** A screen reader hears a reply once it is whole, and not word by word. */
  function tell({ response }, asked) {
    const said = response.output.filter((item) => item.type === "message");
    const lines = said.map((item) => `${item.agent}: ${textOf(item)}`);
    if (response.status !== "completed") lines.push(`The turn is ${response.status}.`);
    if (asked.length) lines.push(`Requests to answer, before the message box: ${asked.length}.`);
    announce(lines.join(" "));
    onTurnEnd();
  }

  if (!opened) {
    attempt(() => thread.open(at)).then((worked) => {
      opened = worked;
      changed();
    });
  }
  render();
  return { element, title: agent.id, focus };
}

/** The requests that need a form. A handoff's turn does not, if a plain message would answer it. */
function pending(head) {
  const requests = head ? requestsOf(head.response) : [];
  const [only, ...others] = requests.filter(takesText);
  if (only?.kind !== "handoff_user_input" || others.length) return { asked: requests };
  return { asked: requests.filter((request) => request !== only), replyTo: only.request.agent };
}
