"""Anthropic's and Gemini's wires on loopback. Each refuses, with a 400, what the real one does.

Both models think before they act. The user's last message is a list of tool names: they call
each in turn that they have and that nobody has called since, and then say the last result.
"""

import base64
import itertools
import json
import re
import secrets

from tests.support.model_server import Say

GEMINI_PLACEHOLDER = b"skip_thought_signature_validator"


class Wire:
    """A script for a `ModelServer`."""

    def __init__(self):
        self.signatures, self.refusals = set(), []
        self.cut = 0
        """How many events to leave off the end of each stream."""

    def __call__(self, call):
        if refusal := next(self.faults(call.body), None):
            self.refusals.append(refusal)
            return Say(refusal, status=400)
        said, called, results, tools = self.read(call.body)
        wanted = [name for name in said.split() if name in tools and name not in called]
        self.signatures.add(signature := secrets.token_bytes(12))
        text = f"{type(self).__name__}: {results[-1] if results else 'Hello.'}"
        events = list(self.reply(base64.b64encode(signature).decode(), wanted[:1], text))
        return Say(events=events[: len(events) - self.cut], stop="end")


class Claude(Wire):
    def faults(self, body):
        messages = body["messages"]
        if "max_tokens" not in body or messages[0]["role"] != "user":
            yield "max_tokens is required, and the first message must be the user's."
        if any(tool["input_schema"].get("type") != "object" for tool in body.get("tools", ())):
            yield "input_schema.type must be object."
        for before, message in itertools.pairwise([{"content": []}, *messages, {"content": []}]):
            uses = [block for block in before["content"] if block["type"] == "tool_use"]
            answers = [block.get("tool_use_id") for block in message["content"]]
            if answers[: len(uses)] != [use["id"] for use in uses] or any(answers[len(uses) :]):
                yield "Each tool_use needs its tool_result at the start of the next message."
            for use in uses:
                if not re.fullmatch(r"[\w-]+", use["id"]) or not isinstance(use["input"], dict):
                    yield "A tool_use has a bad id or input."
                if use["id"].startswith("toolu_") and message is messages[-1]:
                    yield from ["thinking must come first."] * (
                        before["content"][0]["type"] != "thinking"
                    )
            for block in message["content"]:
                if block["type"] == "text" and not block["text"].strip():
                    yield "Text blocks must not be blank."
                if (
                    block["type"] == "thinking"
                    and _bytes(block["signature"]) not in self.signatures
                ):
                    yield "Invalid signature in a thinking block."

    def read(self, body):
        said, called, results = "", [], []
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "text" and message["role"] == "user":
                    said, called, results = block["text"], [], []
                elif block["type"] == "tool_use":
                    called.append(block["name"])
                elif block["type"] == "tool_result":
                    results.append(block["content"][0]["text"])
        return said, called, results, [tool["name"] for tool in body.get("tools", ())]

    def reply(self, signature, tools, text):
        def event(kind, **fields):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

        def block(index, start, *deltas):
            yield event("content_block_start", index=index, content_block=start)
            yield from (event("content_block_delta", index=index, delta=d) for d in deltas)
            yield event("content_block_stop", index=index)

        usage = {"input_tokens": 8, "cache_read_input_tokens": 3, "output_tokens": 1}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5"}
        yield event("message_start", message=head | {"content": [], "usage": usage})
        yield from block(
            0,
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Let me think."},
            {"type": "signature_delta", "signature": signature},
        )
        if tools:
            use = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": tools[0]}
            arguments = {"type": "input_json_delta", "partial_json": ""}
            yield from block(1, use | {"input": {}}, arguments)
        else:
            words = ({"type": "text_delta", "text": word} for word in re.findall(r"\S+\s*", text))
            yield from block(1, {"type": "text", "text": ""}, *words)
        stop = {"stop_reason": "tool_use" if tools else "end_turn"}
        yield event("message_delta", delta=stop, usage={"output_tokens": 7}) + event("message_stop")


class Gemini(Wire):
    def faults(self, body):
        contents = body["contents"]
        if contents[0]["role"] != "user" or not all(content["parts"] for content in contents):
            yield "The first turn must be the user's, and none may be empty."
        asked = max(
            n for n, c in enumerate(contents) if c["role"] == "user" and "text" in c["parts"][0]
        )
        for n, (content, after) in enumerate(itertools.pairwise([*contents, {"parts": []}])):
            calls = [part for part in content["parts"] if "functionCall" in part]
            answered = [
                p["functionResponse"]["name"] for p in after["parts"] if "functionResponse" in p
            ]
            if answered != [call["functionCall"]["name"] for call in calls]:
                yield "A turn of function calls needs a turn with as many responses."
            if calls and contents[n - 1]["role"] != "user":
                yield "A function call must follow a user's turn or a function response."
            if calls and n > asked:
                signature = _bytes(calls[0].get("thoughtSignature", ""))
                own = calls[0]["functionCall"].get("id", "").startswith("gemini")
                if signature not in self.signatures and (own or signature != GEMINI_PLACEHOLDER):
                    yield "A function call is missing its thought_signature."

    def read(self, body):
        said, called, results = "", [], []
        for content in body["contents"]:
            for part in content["parts"]:
                if "text" in part and content["role"] == "user":
                    said, called, results = part["text"], [], []
                elif "functionResponse" in part:
                    called.append(part["functionResponse"]["name"])
                    results += part["functionResponse"]["response"].values()
        declared = [each for tool in body.get("tools", ()) for each in tool["functionDeclarations"]]
        return said, called, results, [each["name"] for each in declared]

    def reply(self, signature, tools, text):
        def event(part, **more):
            candidate = {"content": {"role": "model", "parts": [part]}, **more}
            usage = {
                "promptTokenCount": 11,
                "cachedContentTokenCount": 3,
                "candidatesTokenCount": 7,
            }
            head = {"modelVersion": "gemini-3-pro-preview", "responseId": "r1"}
            return {"candidates": [candidate], "usageMetadata": usage, **head}

        yield event({"text": "Let me think.", "thought": True})
        if tools:
            call = {"id": f"gemini{secrets.token_hex(8)}", "name": tools[0], "args": {}}
            yield event({"functionCall": call, "thoughtSignature": signature})
        else:
            yield from (event({"text": word}) for word in re.findall(r"\S+\s*", text))
        yield event({"text": ""}, finishReason="STOP")


def _bytes(signature):
    return base64.urlsafe_b64decode(signature)
