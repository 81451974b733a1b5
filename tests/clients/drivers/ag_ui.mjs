// A line of JSON in is one run of a thread: a message, or the answer to its interrupt.

import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const threads = new Map();

for await (const line of createInterface({ input: process.stdin })) {
  const { model, text } = JSON.parse(line);
  const url = `${process.env.OPENAI_BASE_URL}/ag-ui/${model}`;
  const agent = threads.get(model) ?? new HttpAgent({ url });
  threads.set(model, agent);

  const resume = agent.pendingInterrupts.map(({ id }) => ({
    interruptId: id,
    status: "resolved",
    payload: text,
  }));
  if (!resume.length) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: text });
  let error = null;
  const onRunErrorEvent = ({ event }) => void (error = event.message);
  const { newMessages } = await agent.runAgent({ resume }, { onRunErrorEvent });

  const said = newMessages.filter(({ role }) => role === "assistant").map(({ content }) => content);
  const asked = agent.pendingInterrupts.map(({ message }) => message);
  console.log(JSON.stringify({ replies: [[...said, ...asked].join(" ")], used: [], error }));
}
