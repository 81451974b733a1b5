"""A client that resends only text keeps its run, whatever has happened since the last ref."""

import pytest

from .wire import assistant, output, ref, text, user


class Window:
    def __init__(self, api):
        self.api, self.history = api, []
        self.call_id = ref(self.send("ask"))

    def send(self, words):
        self.history.append(user(words))
        response = self.api.create("tally:chat", self.history)
        if reply := text(response):
            self.history.append(assistant(reply))
        return response

    def take_back(self, words):
        del self.history[self.history.index(user(words)) :]

    def approve(self):
        self.api.as_("max").create(None, [output(self.call_id, "yes")])


@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize("broken", ["cut", "mute", "cut1 cut2", "cut mute", "mute cut"])
def test_replies_that_broke_before_their_ref_are_heard_once(api, broken, approved):
    window = Window(api)
    for words in broken.split():
        assert window.send(words)["status"] == "failed"
    if approved:
        window.approve()

    replies = [text(window.send(words)).partition("\n")[0] for words in ("a", "b", "c")]

    assert replies == [f"1: ask {broken} a", f"2: ask {broken} a b", f"3: ask {broken} a b c"]


@pytest.mark.parametrize("rounds", [1, 3])
def test_rounds_with_another_model_are_heard_once_and_lose_no_later_turn(api, rounds):
    window = Window(api)
    window.approve()
    window.send("a")
    window.history += [user("x"), assistant("From another model.")] * rounds

    replies = [text(window.send(words)) for words in ("b", "c", "d")]

    heard = f"ask a {'x ' * rounds}b"
    assert replies == [f"2: {heard}", f"3: {heard} c", f"4: {heard} c d"]


@pytest.mark.parametrize("broken", ["cut", "mute", "cut mute", "mute1 mute2"])
def test_a_broken_reply_that_is_regenerated_is_heard_once(api, broken):
    window = Window(api)
    for words in broken.split():
        window.send(words)
    window.take_back(words)

    assert window.send(words)["status"] == "failed"

    assert text(window.send("a")).startswith(f"1: ask {broken} a\n")


def test_a_message_that_is_edited_after_its_reply_broke_loses_no_later_turn(api):
    window = Window(api)
    window.send("cut")
    window.approve()
    window.take_back("cut")

    assert [text(window.send(words))[:2] for words in ("a", "b", "c")] == ["1:", "2:", "3:"]


def test_a_retry_after_a_broken_reply_gets_the_same_response(api):
    window = Window(api)
    window.send("cut")
    first = window.send("a")
    window.take_back("a")

    assert window.send("a") == first
