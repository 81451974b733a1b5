"""Only an allowlist of a request's fields reaches a model's provider."""

import pytest

from ..protocol.wire import text

KEPT_BACK = {
    "service_tier": "priority",
    "safety_identifier": "the-clients-identifier",
    "user": "the-clients-user",
    "truncation": "auto",
    "max_tool_calls": 3,
    "metadata": {"order": "A17"},
    "include": ["message.output_text.logprobs"],
    "a_field_of_tomorrow": "anything",
}


@pytest.mark.parametrize(
    "agent", ["by_chat", "by_responses", "wary_by_chat", "wary_by_responses", "team", "team:chat"]
)
@pytest.mark.parametrize("how", [{}, {"background": True}], ids=str)
def test_the_provider_gets_the_sampling_fields_and_the_agents_own_tier(ann, provider, agent, how):
    provider.calls.clear()
    response = ann.ended(ann.create(agent, "Hi", temperature=0.25, **KEPT_BACK, **how))
    assert text(response).startswith("Hello.")
    [call] = provider.calls
    assert [name for name, value in KEPT_BACK.items() if call.body.get(name) == value] == []
    assert (call.body["service_tier"], call.body["temperature"]) == ("flex", 0.25)
    assert (response["metadata"], response["max_tool_calls"]) == ({"order": "A17"}, 3)
