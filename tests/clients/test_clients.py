"""Every client does all that a user would, plain and streamed, in each way that it can continue."""

import re
import secrets
from typing import NamedTuple

import pytest

from tests.support.strict import checked_http


class Client(NamedTuple):
    runtime: str
    package: str
    by_id: bool

    def __str__(self):
        return f"{self.runtime}-{self.package}-{'id' if self.by_id else 'history'}"


CLIENTS = [
    *(
        Client("python", package, by_id)
        for package in ("openai", "openai-agents", "langchain-openai", "pydantic-ai")
        for by_id in (False, True)
    ),
    Client("python", "agent-framework-openai", by_id=True),
    *(
        Client(runtime, package, by_id)
        for runtime in ("npm-latest", "npm-previous")
        for package in ("openai", "@ai-sdk/openai", "@ai-sdk/open-responses")
        for by_id in (False, True)
        if not (by_id and package == "@ai-sdk/open-responses")
    ),
]

# These resend no id of a plain reply, so their next turn is a new run with the old transcript.
FORGETFUL = {
    Client("python", "pydantic-ai", by_id=False),
    Client("npm-previous", "@ai-sdk/open-responses", by_id=False),
}

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"]),
    pytest.mark.parametrize("client", CLIENTS, ids=str),
]


@pytest.fixture
def attempt(client, stream, driver_of, proxy):
    def attempt(model, *turns, tools=(), answers=None):
        job = {"model": model, "turns": turns, "tools": tools, "answers": answers}
        result = driver_of(client.runtime).chat(
            client=client.package, stream=stream, by_id=client.by_id, **job
        )
        proxy.settle()
        return result

    return attempt


@pytest.fixture
def chat(attempt, client, stream, proxy):
    """A chat in which nothing goes wrong, and the client works in the way that it was told to."""

    def chat(*arguments, **options):
        result = attempt(*arguments, **options)
        assert result.error is None
        for n, exchange in enumerate(proxy.exchanges):
            assert (exchange.status, exchange.streamed) == (200, stream)
            assert bool(exchange.request.get("previous_response_id")) == (client.by_id and n > 0)
        result.replies = [words(reply) for reply in result.replies]
        return result

    return chat


@pytest.fixture
def order():
    return secrets.token_hex(4)


def words(reply):
    """Clients join messages each in their own way, and a ref differs every time."""
    return " ".join(re.sub(r"\[ref call_[^\]]+\]", "[ref]", reply).split())


def test_a_reply_arrives_whole_and_without_the_notes(attempt):
    text = 'Grüße, 世界 🌍\u2028"quoted"\n\ndata: [DONE]'
    assert attempt("echo", text).replies == [f"Turn 1, message 1: {text}"]


def test_later_turns_continue_the_run_and_hear_each_message_once(chat, client):
    counts = (1, 1, 1) if client in FORGETFUL else (1, 2, 3)
    assert chat("echo", "a", "b", "b").replies == [
        f"Turn {count}, message {n}: {text}"
        for count, n, text in zip(counts, (1, 2, 3), "abb", strict=True)
    ]


def test_the_client_runs_its_own_tool(chat):
    result = chat("weather", "Oslo", "Rome Lima", tools=["get_weather"])
    assert sorted(result.used) == [["get_weather", city] for city in ("Lima", "Oslo", "Rome")]
    assert result.replies == [
        "Sun in Oslo. Turn 1.",
        "Sun in Oslo. Sun in Rome. Sun in Lima. Turn 2.",
    ]


def test_an_approval_by_request_info_pays_once(chat, order, payments):
    answers = {order: "yes", "other": "no"}
    result = chat("payment", order, "other", tools=["request_info"], answers=answers)
    assert result.used == [["request_info", "approve"]] * 2
    assert result.replies == [f"Turn 1: paid {order}.", "Turn 2: declined other."]
    assert payments.read_text().count(order) == 1
    assert "other" not in payments.read_text()


def test_an_approval_that_is_sent_again_pays_nothing_more(chat, order, payments, proxy, server):
    chat("payment", order, tools=["request_info"], answers={order: "yes"})
    approval = proxy.exchanges[-1]
    with checked_http(server.url) as http:
        again = http.post("/responses", json=approval.request | {"stream": False})
    assert again.json()["id"] == approval.reply["id"]
    assert payments.read_text().count(order) == 1


def test_parallel_and_successive_requests_are_answered_by_request_info(chat):
    answers = {"day": "Friday", "many": "4", "name": "Ada"}
    result = chat("booking", "A table.", "Another.", tools=["request_info"], answers=answers)
    assert result.used == [["request_info", "question"]] * 6
    assert result.replies == [f"Turn {n}: 5 chairs on Friday for Ada." for n in (1, 2)]


def test_an_approval_in_a_chat_pays_once(chat, order, payments):
    asked, again, paid, _, declined = chat(
        "payment:chat", order, "perhaps", "Yes", "other", "no"
    ).replies
    assert asked.startswith("Pay for this order?")
    assert asked.endswith("(yes or no) [ref]")
    assert again.endswith(asked)
    assert again != asked, "It gives the reason."
    assert (paid, declined) == (f"Turn 1: paid {order}.", "Turn 2: declined other.")
    assert payments.read_text().count(order) == 1


def test_a_chat_asks_one_request_at_a_time(chat):
    assert chat("booking:chat", "A table.", "Friday", "4", "Ada").replies == [
        "Which day? [ref]",
        "How many? [ref]",
        "Whose name? [ref]",
        "Turn 1: 5 chairs on Friday for Ada.",
    ]


def test_a_handoff_in_a_chat_stays_with_whoever_spoke_last(chat):
    assert chat("delivery:chat", "Book a delivery.", "Tuesday").replies == [
        "Which delivery date should I record? [scripted model] [ref]",
        "Delivery confirmed. [scripted model] [ref]",
    ]


@pytest.mark.parametrize("tools", [[], ["get_weather"]], ids=["no tools", "another tool"])
def test_a_pause_outlives_a_client_that_did_not_declare_it(attempt, client, tools, proxy, server):
    result = attempt("greeting", "Hello.", tools=tools)
    paused, *automatic = proxy.exchanges
    for exchange in automatic:
        assert (exchange.status, exchange.reply["error"]["code"]) == (400, "invalid_answer")
        assert "request_info" in result.error
        assert ":chat" in result.error
    if tools:
        answers_by_itself = client.package not in ("openai", "openai-agents")
        assert len(automatic) == answers_by_itself

    call_id = paused.reply["output"][-1]["call_id"]
    answer = {"type": "function_call_output", "call_id": call_id, "output": "Ada"}
    with checked_http(server.url) as http:
        answered = http.post("/responses", json={"input": [answer]}).json()
    assert answered["output"][-1]["content"][0]["text"] == "Hello, Ada."


def test_a_failed_run_raises_with_its_public_message(attempt, client, stream, proxy):
    result = attempt("failure", "Hello.")
    assert [exchange.reply["status"] for exchange in proxy.exchanges] == ["failed"]
    returns_it = not stream and client.package in ("openai", "agent-framework-openai")
    if returns_it or client[:2] == ("npm-previous", "@ai-sdk/open-responses"):
        assert result.replies == ["One moment."]
    else:
        assert "The warehouse is closed." in result.error
