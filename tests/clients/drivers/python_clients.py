"""Holds a chat through a Python client for each job on standard input, and prints what came of it.

Each client is a function that sets it up as its manual does, and returns a function for one turn.
"""

import asyncio
import json
import os
import sys

import agent_framework
import agents
import langchain.agents
import openai
import pydantic_ai
from agent_framework.openai import OpenAIChatClient
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

SERVER = {"base_url": os.environ["OPENAI_BASE_URL"], "api_key": "none"}


def with_openai(model, tools, stream, by_id):
    client, own = openai.AsyncOpenAI(**SERVER), {tool.__name__: tool for tool in tools}
    declared = [{"type": "function", "name": name, "parameters": {}} for name in own]
    history, previous = [], openai.omit

    async def create(items):
        nonlocal previous
        request = {"model": model, "tools": declared, "previous_response_id": previous}
        request["input"] = items if by_id else history + items
        if stream:
            async with client.responses.stream(**request) as events:
                deltas = [e.delta async for e in events if e.type == "response.output_text.delta"]
                response = await events.get_final_response()
            assert "".join(deltas) == response.output_text
        else:
            response = await client.responses.create(**request)
        history.extend(items + response.output)
        previous = response.id if by_id else openai.omit
        return response

    async def turn(text):
        items, said = [{"role": "user", "content": text}], ""
        while items:
            response, items = await create(items), []
            said += response.output_text
            for call in response.output:
                if call.type == "function_call" and call.name in own:
                    given = json.loads(call.arguments)
                    known = own[call.name].__annotations__.keys() & given.keys()
                    output = own[call.name](**{name: given[name] for name in known})
                    items += [
                        {"type": "function_call_output", "call_id": call.call_id, "output": output}
                    ]
        return said

    return turn


def with_openai_agents(model, tools, stream, by_id):
    agents.set_tracing_disabled(True)
    agent = agents.Agent(
        "front",
        model=agents.OpenAIResponsesModel(model, openai.AsyncOpenAI(**SERVER)),
        tools=[agents.function_tool(tool, strict_mode=False) for tool in tools],
    )
    history, options = [], {"auto_previous_response_id": by_id}

    async def turn(text):
        items = [*history, {"role": "user", "content": text}]
        if stream:
            result = agents.Runner.run_streamed(agent, items, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, items, **options)
        if by_id:
            options["previous_response_id"] = result.last_response_id
        else:
            history[:] = result.to_input_list()
        return agents.ItemHelpers.text_message_outputs(result.new_items)

    return turn


def with_langchain(model, tools, stream, by_id):
    chat = ChatOpenAI(model=model, use_responses_api=True, use_previous_response_id=by_id, **SERVER)
    agent, history = langchain.agents.create_agent(chat, tools), []

    async def turn(text):
        state = {"messages": [*history, {"role": "user", "content": text}]}
        if stream:
            async for mode, value in agent.astream(state, stream_mode=["messages", "values"]):
                state = value if mode == "values" else state
        else:
            state = await agent.ainvoke(state)
        new = state["messages"][len(history) :]
        history.extend(new)
        return "".join(message.text for message in new if message.type == "ai")

    return turn


def with_pydantic_ai(model, tools, stream, by_id):
    agent = pydantic_ai.Agent(
        OpenAIResponsesModel(model, provider=OpenAIProvider(**SERVER)),
        tools=tools,
        model_settings={"openai_previous_response_id": "auto"} if by_id else None,
    )
    history = []

    async def read(_, events):
        async for _ in events:
            pass

    async def turn(text):
        handler = read if stream else None
        result = await agent.run(text, message_history=history, event_stream_handler=handler)
        history[:] = result.all_messages()
        parts = (part for message in result.new_messages() for part in message.parts)
        return "".join(part.content for part in parts if part.part_kind == "text")

    return turn


def with_agent_framework(model, tools, stream, by_id):
    agent = agent_framework.Agent(OpenAIChatClient(model=model, **SERVER), tools=tools)
    session = agent.create_session()

    async def turn(text):
        if stream:
            return (await agent.run(text, session=session, stream=True).get_final_response()).text
        return (await agent.run(text, session=session)).text

    return turn


CLIENTS = {
    "openai": with_openai,
    "openai-agents": with_openai_agents,
    "langchain-openai": with_langchain,
    "pydantic-ai": with_pydantic_ai,
    "agent-framework-openai": with_agent_framework,
}


async def chat(client, model, turns, tools, answers, stream, by_id):
    replies, used = [], []

    def get_weather(city: str) -> str:
        """Tell the weather in a city."""
        used.append(["get_weather", city])
        return f"Sun in {city}."

    def request_info(
        request_id: str, kind: str, prompt: str, request: dict, answer_schema: dict, path: str
    ) -> str:
        """Ask the user."""
        used.append(["request_info", kind])
        return next(answer for words, answer in answers.items() if words in prompt)

    declared = [tool for tool in (get_weather, request_info) if tool.__name__ in tools]
    try:
        turn = CLIENTS[client](model, declared, stream, by_id)
        for text in turns:
            replies.append(await turn(text))
    except Exception as error:
        return {"replies": replies, "used": used, "error": f"{type(error).__name__}: {error}"}
    return {"replies": replies, "used": used, "error": None}


async def main():
    results, sys.stdout = sys.stdout, sys.stderr  # What a client prints is not a result.
    for line in sys.stdin:
        print(json.dumps(await chat(**json.loads(line))), file=results, flush=True)


asyncio.run(main())
