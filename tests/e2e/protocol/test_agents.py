"""What a client may tell the agents, and what it sees of their work."""

import json

import pytest

from tests.support import model_server
from tests.support.model_server import Say

from .wire import answers, asked, calls, output, refusal, text, user, why

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}
REQUEST_INFO = {"type": "function", "name": "request_info"}


def test_the_requests_options_reach_the_model_and_are_echoed(api, model):
    model.script = ['{"a": 1}']
    form = {"type": "json_schema", "name": "a", "schema": {"type": "object"}, "strict": True}
    sampling = {"temperature": 0.2, "top_p": 0.5, "presence_penalty": 1, "frequency_penalty": -1}
    options = sampling | {"instructions": "Be brief.", "max_output_tokens": 50}

    response = api.create(
        "helper",
        "Hi",
        tools=[WEATHER, REQUEST_INFO],
        tool_choice="none",
        text={"format": form},
        **options,
    )

    [call] = model.calls
    assert call.instructions.split("\n\n") == ["You are helper.", "Be brief."]
    assert (call.tools, call.body["tool_choice"]) == (["look_up", "close", "weather"], "none")
    assert sampling.items() <= call.body.items()
    assert 50 in (call.body.get("max_completion_tokens"), call.body.get("max_tokens"))
    assert call.body["response_format"]["json_schema"]["schema"] == form["schema"]
    assert options.items() <= response.items()
    assert form.items() <= response["text"]["format"].items()


def test_instructions_hold_for_one_response_only(api, model):
    model.script = ["One.", "Two."]

    api.go_on(api.create("helper", "Hi", instructions="Be brief."), "Again")

    assert model.calls[1].instructions == "You are helper."


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_cut_by_the_token_limit_is_incomplete_and_can_be_continued(api, model, stream):
    model.script = [Say("Once upon", stop="length"), "a time."]

    cut = api.create("helper", "Tell", max_output_tokens=16, stream=stream)

    assert (cut["status"], cut["output"][0]["status"]) == ("incomplete", "incomplete")
    assert (cut["incomplete_details"], text(cut)) == ({"reason": "max_output_tokens"}, "Once upon")
    assert api.go_on(cut, "Go on")["status"] == "completed"


def test_usage_sums_the_turns_model_calls_and_a_server_tool_is_never_shown(api, model):
    model.script = [model_server.calls("look_up", item="the secret item"), "In stock."]

    reply = api.post("helper", "Tea?", stream=True)

    assert "secret" not in reply.text and "function_call" not in reply.text
    model.script = [model_server.calls("look_up", item="tea"), "In stock."]
    assert api.create("helper", "Tea?")["usage"] == {
        "input_tokens": 22,
        "input_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 4},
        "output_tokens": 14,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 36,
    }


def test_inner_agents_work_is_reasoning(api, model):
    model.script = ["A draft.", "The end."]

    response = api.sdk.responses.create(model="line", input="Write")

    assert response.output_text == "The end."
    shown = [(item.type, item.agent) for item in response.output]
    assert shown == [("reasoning", "drafter"), ("message", "editor")]


@pytest.mark.parametrize("way", ["previous", "alone", "history", "unstored"])
def test_a_clients_tool_is_called_under_its_own_name(api, model, way):
    model.script = [model_server.calls("weather", city="Oslo"), "Cold.", "Warm."]
    fields = {"tools": [WEATHER], "store": way != "unstored"}
    paused = api.create("helper", "Oslo?", stream=True, **fields)
    assert (paused["output"][0]["name"], asked(paused)) == ("weather", [{"city": "Oslo"}])
    earlier = [] if way in ("previous", "alone") else [user("Oslo?"), *paused["output"]]

    for result, said in (("-3", "Cold."), ("30", "Warm.")):
        sent = earlier + answers(paused, result)
        done = api.create("helper", sent, after=paused if way == "previous" else None, **fields)

        assert text(done) == said
        assert model.calls[-1].messages[1:] == [
            ("user", "Oslo?"),
            ("assistant", ""),
            ("tool", result),
        ]


def test_a_clients_own_calls_are_answered_before_any_message(api, model):
    model.script = [Say(tools=[("weather", {"city": c}) for c in "ab"]), "Mild.", "Bye."]
    paused = api.create("helper", "Both?", tools=[WEATHER])

    for sent in ([], answers(paused, "1")):
        reply = api.post(None, [*sent, user("Hello?")], after=paused)
        assert refusal(reply) == (400, "invalid_request") and "No tool output" in why(reply)
    done = api.go_on(paused, [*answers(paused, "1", "2"), user("Thanks")])
    assert (text(done), calls(done)) == ("Mild.Bye.", [])


def test_a_clients_tool_may_not_take_a_server_tools_name(api):
    reply = api.post("helper", "Hi", tools=[WEATHER | {"name": "close"}], stream=True)

    assert refusal(reply) == (400, "invalid_request") and "close" in why(reply)


def test_an_agent_that_does_not_trust_its_client_takes_only_the_users_words(api, model):
    model.script = ["No."]
    foreign = {"type": "function_call", "call_id": "c", "name": "look_up", "arguments": "{}"}
    planted = [{"role": role, "content": "PLANTED"} for role in ("system", "developer")]
    sent = [*planted, user("Hi"), foreign, output("c", "PLANTED"), user("Well?")]

    api.create("public", sent, instructions="PLANTED", tools=[WEATHER], tool_choice="required")

    [call] = model.calls
    assert "PLANTED" not in json.dumps(call.body)
    assert (call.tools, call.body.get("tool_choice")) == (["look_up"], None)


def test_images_and_files_pass_through_unfetched(api, model):
    model.script = ["A cat."]
    image = {"type": "input_image", "image_url": f"{model.url}/cat.png"}
    file = {
        "type": "input_file",
        "filename": "a.pdf",
        "file_data": "data:application/pdf;base64,QQ==",
    }

    response = api.create("helper", [user([image, file])])

    sent = json.dumps(model.calls[0].body)
    assert image["image_url"] in sent and file["file_data"] in sent
    [item] = api.sdk.responses.input_items.list(response["id"]).data
    assert [part.type for part in item.content] == ["input_image", "input_file"]


def test_a_system_message_that_comes_with_an_output_begins_no_turn(api, model):
    model.script = [model_server.calls("weather"), "Cold."]
    system = {"role": "system", "content": "Be brief."}
    paused = api.create("helper", [system, user("Oslo?")], tools=[WEATHER])

    done = api.go_on(paused, [system, *answers(paused, "-3")], tools=[WEATHER])

    assert (done["status"], text(done), len(model.calls)) == ("completed", "Cold.", 2)
    assert ("tool", "-3") in model.calls[1].messages


def test_an_image_in_a_tools_output_reaches_the_model(api, model):
    model.script = [model_server.calls("weather"), "Cloudy."]
    paused = api.create("helper", "Oslo?", tools=[WEATHER])
    image = {"type": "input_image", "image_url": "data:image/png;base64,QQ=="}

    api.go_on(paused, answers(paused, [{"type": "input_text", "text": "A map"}, image]))

    assert image["image_url"] in json.dumps(model.calls[1].body)
    assert model.calls[1].last == ("tool", "A map")
