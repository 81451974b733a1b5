// Holds a chat through an npm client for each job on standard input, and prints what came of it.
// Each client is a function that sets it up as its manual does, and returns a function for one turn.

import assert from "node:assert";
import { createInterface } from "node:readline";
import { createOpenResponses } from "@ai-sdk/open-responses";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const server = { baseURL: process.env.OPENAI_BASE_URL, apiKey: "none" };

function withOpenAI({ model, stream, by_id }, own) {
  const client = new OpenAI(server);
  const tools = Object.keys(own).map((name) => ({ type: "function", name, parameters: {} }));
  const history = [];
  let previous_response_id;

  async function create(items) {
    const input = by_id ? items : [...history, ...items];
    const request = { model, tools, input, previous_response_id };
    let response;
    if (stream) {
      let deltas = "";
      const events = client.responses.stream(request);
      events.on("response.output_text.delta", ({ delta }) => (deltas += delta));
      response = await events.finalResponse();
      assert.equal(deltas, response.output_text);
    } else {
      response = await client.responses.create(request);
    }
    history.push(...items, ...response.output);
    if (by_id) previous_response_id = response.id;
    return response;
  }

  return async (text) => {
    let items = [{ role: "user", content: text }];
    let said = "";
    while (items.length) {
      const response = await create(items);
      said += response.output_text;
      items = response.output
        .filter((call) => call.type === "function_call" && call.name in own)
        .map((call) => ({
          type: "function_call_output",
          call_id: call.call_id,
          output: own[call.name].execute(JSON.parse(call.arguments)),
        }));
    }
    return said;
  };
}

function withAiSdk(model, { stream, by_id }, tools) {
  let history = [];
  let providerOptions;
  // By id, each step has to name the response before it, and send only what has come since.
  const prepareStep = ({ steps, messages }) =>
    by_id && steps.length
      ? { messages: messages.slice(-1), providerOptions: after(steps.at(-1)) }
      : undefined;
  const after = (step) => ({ openai: { previousResponseId: step.response.id } });

  return async (text) => {
    const messages = [...history, { role: "user", content: text }];
    const request = { model, tools, messages, providerOptions, prepareStep };
    request.stopWhen = stepCountIs(10);
    const result = stream ? streamText({ ...request, onError() {} }) : await generateText(request);
    for await (const part of stream ? result.fullStream : []) {
      if (part.type === "error") throw part.error;
    }
    const steps = await result.steps;
    if (by_id) providerOptions = after(steps.at(-1));
    else history = [...messages, ...((await result.responseMessages) ?? steps.at(-1).response.messages)];
    return steps.map((step) => step.text).join("");
  };
}

const clients = {
  openai: withOpenAI,
  "@ai-sdk/openai": (job, tools) => withAiSdk(createOpenAI(server).responses(job.model), job, tools),
  "@ai-sdk/open-responses": (job, tools) => {
    const provider = createOpenResponses({ name: "rejoinder", url: `${server.baseURL}/responses` });
    return withAiSdk(provider(job.model), job, tools);
  },
};

async function chat(job) {
  const replies = [];
  const used = [];
  const tools = {
    get_weather: {
      inputSchema: z.object({ city: z.string() }),
      execute({ city }) {
        used.push(["get_weather", city]);
        return `Sun in ${city}.`;
      },
    },
    request_info: {
      inputSchema: z.object({ kind: z.string(), prompt: z.string() }),
      execute({ kind, prompt }) {
        used.push(["request_info", kind]);
        return Object.entries(job.answers).find(([words]) => prompt.includes(words))[1];
      },
    },
  };
  try {
    const declared = Object.fromEntries(job.tools.map((name) => [name, tools[name]]));
    const turn = clients[job.client](job, declared);
    for (const text of job.turns) replies.push(await turn(text));
  } catch (error) {
    return { replies, used, error: `${error.name}: ${error.message}` };
  }
  return { replies, used, error: null };
}

console.info = console.warn; // What a client prints is not a result.
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await chat(JSON.parse(line))));
}
