// The chat with one agent, beside the picture of its workflow.

import { conversationOf } from "./api.js";
import { composer } from "./composer.js";
import { copyAsCurl } from "./curl.js";
import { announce, button, errorBanner, fill, h } from "./dom.js";
import { chatLink } from "./places.js";
import { requestForm, withdraw } from "./request.js";
import { answerItem, isRunning, requestsOf, textOf } from "./responses.js";
import { setDraft } from "./session.js";
import { Thread } from "./thread.js";
import { turnView } from "./turn.js";
import { waitsView } from "./waits.js";
import { headline, isReview, takesText } from "./wording.js";
import { clip, inLine, moment } from "./words.js";
import { workflowPanel } from "./workflow.js";

const NEAR_THE_END = 60;

export function chatView(agent, place, { caller, traced, signal, onTurnEnd }) {
  const thread = new Thread(agent.id, { traced, pinned: Boolean(place.latest), signal, changed });
  const problem = errorBanner(signal);
  const { attempt } = problem;
  const views = new Map();
  // By call id, so that what is typed into one form survives the answer to another.
  let forms = new Map();
  let [at, latest, opened] = [place.response, place.latest, !place.response];
  let [inspected, announced, frame, shownTrouble, shownBranches] = [null, null, 0, null, null];
  const draftName = (response) => `message ${agent.id} ${response ? conversationOf(response) : ""}`;

  const panel = workflowPanel(agent, { traced, showLatest: () => inspect(null) });
  const box = composer({
    send: (content) => attempt(() => thread.send([{ type: "message", role: "user", content }])),
    stop: () => attempt(() => thread.stop()),
    name: () => draftName(at),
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
  const branches = h("select", {
    "aria-label": "Branch",
    hidden: true,
    onchange: () => (location.hash = chatLink(agent.id, branches.value)),
  });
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
      branches,
      flip,
      h("a", { class: "button", href: chatLink(agent.id) }, "New chat"),
    ),
    h(
      "section",
      { class: "talk", "aria-label": "Chat" },
      scroller,
      branching,
      trouble,
      problem.element,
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

  function viewOf(turn) {
    const findRequest = (id) =>
      thread.turns.flatMap(({ response }) => requestsOf(response)).find((r) => r.call_id === id);
    const branchFrom = (id) => (location.hash = chatLink(agent.id, id, id && (latest ?? at)));
    return turnView(turn, {
      findRequest,
      branch: () => branchFrom(turn.response.id),
      edit() {
        const before = thread.turns[thread.turns.indexOf(turn) - 1]?.response.id;
        setDraft(draftName(before), turn.input.map(textOf).join("\n"));
        branchFrom(before);
      },
      copy: () => copyAsCurl(turn, caller !== null),
      inspect: () => inspect(turn),
      resume: () => thread.sending || attempt(() => thread.send([]).then(focus)),
    });
  }

  async function withdrawHere(id) {
    if (await withdraw(id)) await thread.refresh().then(focus);
  }

  function formOf(request) {
    async function send(output, metadata) {
      if (thread.sending || thread.running) throw new Error("Wait for the turn that is running.");
      try {
        await thread.send([answerItem(request, output)], metadata);
        problem.show(null);
        focus();
      } catch (error) {
        if (error.code === "already_continued") await thread.refresh();
        // The form may have gone with its request, and could then not say why.
        if (requestsOf(thread.head.response).some((r) => r.call_id === request.call_id))
          throw error;
        problem.show(new Error("That was settled elsewhere first, so your answer did not count."));
      }
    }
    const { to } = thread.head.response.pending.find(({ id }) => id === request.call_id) ?? {};
    const options = { agent, send, withdraw: () => withdrawHere(request.call_id) };
    return forms.get(request.call_id) ?? requestForm({ ...request, to }, options);
  }

  /** The address follows the head at once: a hidden tab draws no frames, but may be reloaded. */
  function changed() {
    const id = thread.head?.response.id;
    if (id && id !== at) {
      [at, latest, inspected] = [id, undefined, null];
      history.replaceState(null, "", chatLink(agent.id, id));
    }
    frame ||= requestAnimationFrame(render);
  }

  function showBranches() {
    if (thread.branches === shownBranches) return;
    shownBranches = thread.branches;
    branches.hidden = thread.branches.length < 2;
    const options = thread.branches.map(({ id, title, updated_at }) => {
      const label = inLine(title && clip(title, 30), moment(updated_at));
      return h("option", { value: id, selected: id === (latest ?? at) }, label);
    });
    fill(branches, options);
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
      const [before, after] = [thread.turns[index - 1], thread.turns[index + 1]];
      const canBranch = (each) => thread.facts.get(each?.response.id)?.held === false;
      views.get(turn).update({
        before,
        after,
        facts: thread.facts.get(turn.response.id),
        canBranch: canBranch(turn),
        canEdit: before ? canBranch(before) : !thread.earlier.length,
      });
    });
    const { asked, replyTo, hint } = pending(head);
    showBranches();
    showForms(asked);
    welcome.hidden = Boolean(at);
    earlier.hidden = !(head && thread.earlier.length);
    branching.hidden = !latest;
    if (thread.trouble !== shownTrouble) {
      shownTrouble = thread.trouble;
      fill(trouble, shownTrouble?.message, shownTrouble?.passing && " Trying again…");
    }
    const placeholder = replyTo ? `Reply to ${replyTo}` : `Message ${agent.id}`;
    box.update({ running, busy: running || sending || !opened, placeholder, hint });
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
    if (requests.firstChild) return;
    const mine = new Set(requestsOf(head.response).map((request) => request.call_id));
    const others = head.response.pending.filter(({ id }) => !mine.has(id));
    const actions = {
      caller,
      withdraw: (id) => attempt(() => withdrawHere(id)),
      posted: () => thread.refresh(),
    };
    fill(requests, [...forms.values()], others.length > 0 && waitsView(others, actions));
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

/**
 * The requests that need a form, and what a plain message would do. A handoff's turn needs no form
 * if a message would answer it.
 */
function pending(head) {
  const requests = head ? requestsOf(head.response) : [];
  const isForRole = ({ call_id }) => head.response.pending.some((p) => p.id === call_id && p.to);
  const [only, ...others] = requests.filter((each) => takesText(each) && !isForRole(each));
  if (!only || others.length) return { asked: requests };
  if (only.kind === "handoff_user_input") {
    return { asked: requests.filter((request) => request !== only), replyTo: only.request.agent };
  }
  const hint = isReview(only)
    ? "A message here is sent as feedback, and brings a new version. To accept this one, use Approve."
    : `A message here answers: ${clip(headline(only), 80)}`;
  return { asked: requests, hint };
}
