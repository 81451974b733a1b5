"""The OpenAPI description of what is served."""

from __future__ import annotations

import re
from importlib.metadata import version
from typing import Any

from ..errors import CODES
from .responses.options import EFFORTS, SUMMARIES, TOOL_MODES, TOOL_NAME, VERBOSITIES

_Schema = dict[str, Any]

_STRING: _Schema = {"type": "string"}
_ID: _Schema = {"type": "string", "minLength": 1}
_INTEGER: _Schema = {"type": "integer"}
_NUMBER: _Schema = {"type": "number"}
_BOOLEAN: _Schema = {"type": "boolean"}
_OBJECT: _Schema = {"type": "object"}


def document() -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Rejoinder",
            "version": version("rejoinder"),
            "description": "Durable workflows behind the Responses API. Every path also answers "
            "under /v1. In a request, null is the same as leaving a field out, and unknown fields "
            "are ignored.",
        },
        # Relative to this document, so that it holds under any prefix.
        "servers": [{"url": "."}],
        "security": [{"bearer": []}, {}],
        "paths": _paths(),
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": _request_schemas() | _reply_schemas(),
        },
    }


def _ref(name: str) -> _Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _record(required: _Schema | None = None, /, **optional: _Schema) -> _Schema:
    required = required or {}
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _list(entry: _Schema) -> _Schema:
    return {"type": "array", "items": entry}


def _enum(*values: str) -> _Schema:
    return {"type": "string", "enum": list(values)}


def _either(*schemas: _Schema) -> _Schema:
    return {"anyOf": list(schemas)}


def _nullable(schema: _Schema) -> _Schema:
    return _either(schema, {"type": "null"})


def _between(schema: _Schema, low: int, high: int = 2**31 - 1) -> _Schema:
    return schema | {"minimum": low, "maximum": high}


def _page(entry: str) -> _Schema:
    ends = {"first_id": _STRING, "last_id": _STRING, "has_more": _BOOLEAN}
    return _record({"object": _enum("list"), "data": _list(_ref(entry))} | ends)


def _deleted(*kinds: str) -> _Schema:
    return _record({"id": _STRING, "object": _enum(*kinds), "deleted": {"const": True}})


def _json(schema: _Schema) -> _Schema:
    return {"application/json": {"schema": schema}}


def _paths() -> _Schema:
    paths: _Schema = {}

    def route(line: str, name: str, summary: str, reply: _Schema, **more: Any) -> _Schema:
        """`more` is the `body`, if there is one, and the query's parameters."""
        method, path = line.split()
        body = more.pop("body", None)
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": _ID}
            for name in re.findall(r"{(\w+)}", path)
        ] + [{"name": name, "in": "query", "schema": schema} for name, schema in more.items()]
        operation = {
            "operationId": name,
            "summary": summary,
            "parameters": parameters,
            "responses": {
                "200": {"description": "Success.", "content": reply},
                "default": {"description": "A refusal.", "content": _json(_ref("Error"))},
            },
        }
        if body is not None:
            operation["requestBody"] = {"required": True, "content": _json(body)}
        paths.setdefault(path, {})[method.lower()] = operation
        return operation

    paging = {
        "after": _STRING,
        "limit": _between(_INTEGER, 1, 100) | {"default": 20},
        "order": _enum("asc", "desc") | {"default": "desc"},
    }
    response, conversation = _json(_ref("Response")), _json(_ref("Conversation"))
    events = {"text/event-stream": {"schema": _STRING}}
    or_stream = response | events
    items, new_items, metadata = _json(_page("Item")), _list(_ref("InputItem")), _ref("Metadata")

    create = route(
        "POST /responses", "createResponse", "Run a turn", or_stream, body=_ref("CreateResponse")
    )
    create["parameters"].append({"name": "Idempotency-Key", "in": "header", "schema": _ID})
    filters = {"agent": _STRING, "user": _STRING}
    summary = "List the unfinished and failed responses, for an operator"
    status = _enum("queued", "in_progress", "waiting", "failed")
    runs = _json(_page("ListedResponse"))
    route("GET /responses", "listResponses", summary, runs, **paging, **filters, status=status)
    at = "/responses/{response_id}"
    route(
        f"GET {at}",
        "getResponse",
        "Read a response, or resume its stream",
        or_stream,
        stream=_BOOLEAN,
        starting_after=_between(_INTEGER, 0),
    )
    deleted = _json(_deleted("response.deleted"))
    route(f"DELETE {at}", "deleteResponse", "Delete a response", deleted)
    route(f"POST {at}/cancel", "cancelResponse", "Cancel a running response", response)
    body = _record(stream=_BOOLEAN, background=_BOOLEAN)
    resume = route(f"POST {at}/resume", "resumeResponse", "Resume a failure", or_stream, body=body)
    resume["requestBody"]["required"] = False
    any_bytes = {"*/*": {"schema": _STRING | {"format": "binary"}}}
    route("GET /files/{file_id}/content", "getFileContent", "Read a file of a reply", any_bytes)
    route(f"GET {at}/input_items", "listInputItems", "List a response's input", items, **paging)
    trace = _json(_record({"object": _enum("list"), "data": _list(_ref("TraceEvent"))}))
    route(f"GET {at}/trace", "getTrace", "List the run's inner events, for an operator", trace)
    branches, path = _json(_page("Branch")), "GET /conversations/{conversation_id}/branches"
    route(path, "listBranches", "List a conversation's branches", branches, **paging)
    outcome = _json(_ref("RequestOutcome"))
    route("GET /requests/{call_id}", "getRequest", "Learn how a request was settled", outcome)

    new_input = _either(_STRING, new_items)
    body, accepted = _record({"input": new_input}), _json(_record({"steer": _OBJECT}))
    route(f"POST {at}/steer", "steer", "Send a running response a message", accepted, body=body)
    body = _record({"model": _ID}, input=new_input, previous_response_id=_ID)
    compacted = _json(_record({"object": _enum("response.compaction"), "output": _list(_OBJECT)}))
    route("POST /responses/compact", "compact", "Shorten a history", compacted, body=body)

    run = {"threadId": _ID, "runId": _ID, "messages": _list(_OBJECT)}
    body = _record(run, resume=_list(_OBJECT))
    route("POST /ag-ui/{agent}", "agUi", "Run a turn, as AG-UI", events, body=body)
    body = _record({"messages": _list(_OBJECT)}, model=_STRING, stream=_BOOLEAN)
    completion = _json(_OBJECT) | events
    route(
        "POST /chat/completions", "chat", "Run a turn, as Chat Completions", completion, body=body
    )

    body = _record(items=new_items, metadata=metadata)
    route("POST /conversations", "createConversation", "Begin one", conversation, body=body)
    chats, summary = _json(_page("Conversation")), "List every chat, by its latest activity"
    route("GET /conversations", "listConversations", summary, chats, **paging, **filters)
    at = "/conversations/{conversation_id}"
    route(
        f"GET {at}",
        "getConversation",
        "Read a conversation",
        conversation,
        include=_enum("summary"),
    )
    body = _record({"metadata": metadata})
    route(f"POST {at}", "updateConversation", "Replace its metadata", conversation, body=body)
    deleted = _json(_deleted("conversation.deleted"))
    route(f"DELETE {at}", "deleteConversation", "Erase it and its responses", deleted)
    route(f"GET {at}/items", "listItems", "List a conversation's items", items, **paging)
    route(f"POST {at}/items", "addItems", "Add items", items, body=_record({"items": new_items}))
    route(f"GET {at}/items/{{item_id}}", "getItem", "Read an item", _json(_ref("Item")))
    route(f"DELETE {at}/items/{{item_id}}", "deleteItem", "Delete an item", conversation)

    caller = _record({"tenant": _STRING, "user": _nullable(_STRING), "roles": _list(_STRING)})
    listed = {"object": _enum("list"), "data": _list(_ref("Model"))}
    models = _json(_record(listed, caller=_nullable(caller)))
    route("GET /models", "listModels", "List the served agents", models)
    route("GET /models/{model}", "getModel", "Describe an agent", _json(_ref("Model")))

    route(
        "GET /requests",
        "listRequests",
        "List the once-only requests that this caller may answer, or has settled",
        _json(_page("Request")),
        **paging,
        agent=_STRING,
        kind=_STRING,
        status=_enum("open", "settled") | {"default": "open"},
        q=_STRING | {"description": "Words that must all be in the request."},
    )
    deleted = _json(_deleted("request.deleted"))
    route("DELETE /requests/{call_id}", "withdrawRequest", "Withdraw a wait", deleted)
    body = _record({"name": _ID}, key=_either(_STRING, _INTEGER), data={"description": "Any JSON."})
    event = _json(_record({"id": _STRING, "object": _enum("event"), "name": _ID, "key": _STRING}))
    post = route("POST /events", "postEvent", "Post an event to waiting runs", event, body=body)
    post["parameters"].append({"name": "Idempotency-Key", "in": "header", "schema": _ID})

    for path, name, summary in (
        ("/healthz", "health", "Whether the process is alive"),
        ("/readyz", "ready", "Whether it reaches its store and is not draining"),
        ("/readiness", "readiness", "The same as /readyz"),
    ):
        route(f"GET {path}", name, summary, _json(_OBJECT))["security"] = []
    route("GET /metrics", "metrics", "Prometheus metrics", {"text/plain": {"schema": _STRING}})
    route("GET /openapi.json", "openapi", "This document", _json(_OBJECT))
    return paths


def _request_schemas() -> _Schema:
    function = {"type": _enum("function"), "name": _STRING | {"pattern": f"^{TOOL_NAME.pattern}$"}}
    content = _either(_STRING, _list(_ref("InputPart")))
    role = _enum("user", "assistant", "system", "developer")
    json_schema = _record(
        {"type": _enum("json_schema"), "schema": _OBJECT},
        name=_ID,
        description=_STRING,
        strict=_BOOLEAN,
    )
    return {
        "CreateResponse": _record(
            model=_STRING | {"description": "The agent; NAME:chat asks in plain messages."},
            input=_either(_STRING, _list(_ref("InputItem"))),
            previous_response_id=_ID,
            conversation=_either(_ID, _record({"id": _ID})),
            stream=_BOOLEAN,
            background=_BOOLEAN,
            store=_BOOLEAN | {"default": True},
            instructions=_STRING,
            tools=_list(
                _either(
                    _record(function, description=_STRING, parameters=_OBJECT, strict=_BOOLEAN),
                    _record({"type": _enum("custom", "namespace"), "name": _ID}),
                )
            ),
            tool_choice=_either(
                _enum(*TOOL_MODES),
                _record(function),
                _record(
                    {"type": _enum("allowed_tools"), "tools": _list(_record(function))},
                    mode=_enum(*TOOL_MODES),
                ),
            ),
            parallel_tool_calls=_BOOLEAN,
            text=_record(
                format=_either(_record({"type": _enum("text", "json_object")}), json_schema),
                verbosity=_enum(*VERBOSITIES),
            ),
            reasoning=_record(effort=_enum(*EFFORTS), summary=_enum(*SUMMARIES)),
            temperature=_between(_NUMBER, 0, 2),
            top_p=_between(_NUMBER, 0, 1),
            presence_penalty=_between(_NUMBER, -2, 2),
            frequency_penalty=_between(_NUMBER, -2, 2),
            max_output_tokens=_between(_INTEGER, 1),
            max_tool_calls=_between(_INTEGER, 1),
            truncation=_enum("auto", "disabled"),
            metadata=_ref("Metadata"),
            safety_identifier=_STRING,
            prompt_cache_key=_STRING,
            user=_STRING,
        ),
        "InputItem": _either(
            _record({"role": role, "content": content}, type=_enum("message"), id=_STRING),
            _record(
                {"type": _enum("function_call"), "call_id": _ID, "name": _ID, "arguments": _STRING}
            ),
            _record(
                {
                    "type": _enum("function_call_output"),
                    "call_id": _ID,
                    "output": {"description": "Text, a list of content parts, or a JSON value."},
                }
            ),
            _record({"type": _enum("custom_tool_call"), "call_id": _ID, "name": _ID}),
            _record({"type": _enum("custom_tool_call_output"), "call_id": _ID}),
            _record({"type": _enum("compaction"), "encrypted_content": _ID}),
            _record({"type": _enum("item_reference"), "id": _ID}),
            _record({"type": _enum("reasoning")}, summary=_list(_record({"text": _STRING}))),
            _record({"type": _enum("mcp_approval_request"), "id": _ID}, arguments=_STRING),
            _record(
                {
                    "type": _enum("mcp_approval_response"),
                    "approval_request_id": _ID,
                    "approve": _BOOLEAN,
                },
                reason=_STRING,
            ),
        ),
        "InputPart": _either(
            _record({"type": _enum("input_text", "output_text"), "text": _STRING}),
            _record({"type": _enum("refusal"), "refusal": _STRING}),
            _record(
                {"type": _enum("input_image")},
                image_url=_ID,
                file_id=_ID,
                detail=_enum("auto", "low", "high", "original"),
            ),
            _record(
                {"type": _enum("input_file")},
                file_data=_ID,
                file_url=_ID,
                file_id=_ID,
                filename=_STRING,
            ),
        ),
        "Metadata": {
            "type": "object",
            "maxProperties": 16,
            "propertyNames": {"maxLength": 64},
            "additionalProperties": _STRING | {"maxLength": 512},
        },
    }


def _reply_schemas() -> _Schema:
    maybe_string, maybe_integer = _nullable(_STRING), _nullable(_INTEGER)
    usage = {
        "input_tokens": _INTEGER,
        "input_tokens_details": _record(cached_tokens=_INTEGER, cache_write_tokens=_INTEGER),
        "output_tokens": _INTEGER,
        "output_tokens_details": _record(reasoning_tokens=_INTEGER),
        "total_tokens": _INTEGER,
    }
    response = {
        "id": _STRING,
        "object": _enum("response"),
        "created_at": _INTEGER,
        "status": _enum("queued", "in_progress", "completed", "incomplete", "failed", "cancelled"),
        "model": _STRING,
        "output": _list(_ref("Item")),
        "error": _nullable(_record({"code": _STRING, "message": _STRING})),
        "incomplete_details": _nullable(_record({"reason": _STRING})),
        "usage": _nullable(_record(usage)),
        "tools": _list(_OBJECT),
        "tool_choice": _either(_STRING, _OBJECT),
        "text": _OBJECT,
        "reasoning": _nullable(_OBJECT),
        "metadata": _ref("Metadata"),
        "top_logprobs": _INTEGER,
        "pending": _list(
            _record(
                {
                    "id": _STRING,
                    "type": _enum("request", "timer", "event"),
                    "kind": _STRING,
                    "to": maybe_string,
                    "expires_at": maybe_integer,
                }
            )
        ),
        **dict.fromkeys(("truncation", "service_tier"), _STRING),
        **dict.fromkeys(("background", "store", "parallel_tool_calls"), _BOOLEAN),
        **dict.fromkeys(("temperature", "top_p", "presence_penalty", "frequency_penalty"), _NUMBER),
        **dict.fromkeys(("completed_at", "max_output_tokens", "max_tool_calls"), maybe_integer),
        **dict.fromkeys(("previous_response_id", "instructions"), maybe_string),
        **dict.fromkeys(("safety_identifier", "prompt_cache_key"), maybe_string),
    }
    successor = "The response in which an approver, the time or an event continued this one."
    unreadable = _STRING | {"description": "In a list: why this entry has no other fields."}
    kinds = ("message", "reasoning", "function_call", "function_call_output")
    error = {"message": _STRING, "type": _STRING, "param": maybe_string, "code": _enum(*CODES)}
    return {
        "Response": _record(
            response,
            conversation=_record({"id": _STRING}),
            next_response_id=_STRING | {"description": successor},
            user=_STRING,
        ),
        "Item": _record(
            {"id": _STRING, "type": _enum(*kinds, "mcp_approval_request")},
            status=_enum("in_progress", "completed", "incomplete"),
            role=_STRING,
            agent=_STRING,
            content=_list(_OBJECT),
            summary=_list(_OBJECT),
            call_id=_STRING,
            name=_STRING | {"description": "request_info for a pause, or a client's own tool."},
            arguments=_STRING,
            output=_either(_STRING, _list(_OBJECT)),
        ),
        "Conversation": _record(
            {"id": _STRING, "object": _enum("conversation")},
            updated_at=_INTEGER,
            created_at=_INTEGER,
            metadata=_ref("Metadata"),
            **dict.fromkeys(("title", "agent", "user", "last_response_id"), maybe_string),
            unreadable=unreadable,
        ),
        "ListedResponse": _record(
            {
                "id": _STRING,
                "object": _enum("response"),
                "listed_as": _STRING,
                "updated_at": _INTEGER,
            },
            agent=_STRING,
            user=maybe_string,
            repeatable=_BOOLEAN,
            unreadable=unreadable,
        )
        | {"description": "It has the fields of a Response too, with no content for an operator."},
        "Model": _record(
            {"id": _STRING, "object": _enum("model"), "created": _INTEGER, "owned_by": _STRING},
            description=maybe_string,
            versions=_list(_INTEGER),
            outline={"description": "The agent's structure."},
            approvals=_list(
                _record(
                    {"name": _STRING, "need": _INTEGER}, description=_STRING, parameters=_OBJECT
                )
            ),
        ),
        "Request": _record(
            {
                "object": _enum("request"),
                **dict.fromkeys(("id", "call_id", "agent", "kind", "prompt", "path"), _STRING),
                "request": _OBJECT,
                "answer_schema": _OBJECT,
                "to": maybe_string,
                "created_at": _NUMBER,
                "expires_at": _nullable(_NUMBER),
                "response_id": maybe_string,
                "asked_by": maybe_string,
                "status": _enum("open", "settled"),
            },
            outcome=_enum("answered", "withdrawn"),
            answer={"description": "As it was sent."},
            settled_by=maybe_string,
            settled_at=_INTEGER,
            response_status=_STRING,
            stalled=_BOOLEAN,
            reason=maybe_string,
            exclude=_nullable(_list(_STRING)),
        ),
        "RequestOutcome": _record(
            {
                "id": _STRING,
                "object": _enum("request"),
                "status": _enum("open", "settled"),
                "outcome": _nullable(_enum("answered", "withdrawn", "timed_out")),
                "decision": _nullable(_ref("Request")),
            }
        ),
        "Branch": _record(
            {
                "id": _STRING,
                "object": _enum("branch"),
                "title": maybe_string,
                "updated_at": _INTEGER,
                "responses": _list(
                    _record(
                        {"id": _STRING, "held": _BOOLEAN, "from_outside": _BOOLEAN},
                        settled=_OBJECT,
                    )
                ),
            }
        ),
        "TraceEvent": _record({"type": _STRING, "at": _NUMBER}, path=_STRING, address=_STRING),
        "Error": _record({"error": _record(error, response_id=_STRING, reason=_STRING)}),
    }
