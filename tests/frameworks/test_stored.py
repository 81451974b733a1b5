"""A hosted agent that an earlier day's server paused goes on, with nothing done again."""

import pytest

from tests.e2e.protocol.wire import Api, answers, text
from tests.stored.serving import STORES, opened

from .conftest import FRAMEWORKS, grouped


@pytest.fixture(scope="module", params=grouped(*STORES))
def stored(request, session_model, tmp_path_factory):
    copy = tmp_path_factory.mktemp("stored")
    with opened("format-2-hosted", request.param, copy, **session_model.env) as sample:
        yield sample


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_an_approved_tool_runs_and_the_chat_is_remembered(stored, model, name):
    paused = stored.responses[name]
    with Api(stored.served, "customer") as api:
        done = api.go_on(paused, answers(paused, "yes"))
        assert (text(done), stored.take_effects()) == ("Done: found A1 | paid 5", ["pay"])
        assert len(model.calls) == 1
        assert text(api.go_on(done, "Bye")).startswith("Heard: Hello | do ")
