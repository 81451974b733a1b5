"""Setting up the engine for a response."""

from __future__ import annotations

from functools import partial

from rejoinder.engine import Caller, Checkpoint, Pending, Workflow
from rejoinder.engine.host import Run

from ..ledger.records import Response
from ..protocol.pauses import REQUEST_INFO, may_answer_in_words
from ..telemetry.logs import bind
from .replica import Replica


def new_run(
    replica: Replica, response: Response, workflow: Workflow, checkpoint: Checkpoint, caller: Caller
) -> Run:
    # The turn's task and the workflow's copy this context, so that their logs carry these too.
    bind(response_id=response.id.response, tenant=response.tenant, agent=response.agent)
    options = response.options
    if "tools" in options:  # a client declares request_info only so as to receive our pauses
        tools = [tool for tool in options["tools"] if tool["name"] != REQUEST_INFO]
        options = options | {"tools": tools}
    run = Run(
        workflow,
        checkpoint,
        replica.catalog,
        caller=caller,
        deps=replica.deps,
        options=options,
        id_prefix=f"call_{response.id.conversation}",
        clock=replica.store.now,
        max_steps=replica.settings.max_steps,
    )
    run.route = partial(text_request, caller=replica.answerer(caller))
    return run


def text_request(pending: list[Pending], caller: Caller | None) -> Pending | None:
    """The request that a plain message answers: the caller's only one that takes text."""
    found = [
        each
        for each in pending
        if each.takes_text and each.kind != "client_tool" and may_answer_in_words(caller, each.to)
    ]
    return found[0] if len(found) == 1 else None
