"""A chat that this code has summarised goes on under the release, which knows no summaries."""

import subprocess
import sys

import pytest

from tests.support.processes import ROOT, clean_environment

pytestmark = pytest.mark.slow

AGENT = """
import asyncio, sys
from rejoinder import Agent, Checkpoint, Message, tool
from rejoinder.orchestrations import ModelError
from rejoinder.testing import ScriptedModel

def script(prompt):
    if len(str(prompt.messages)) > window:
        return ModelError("The prompt is too long.")
    if not prompt.tools:
        return "In short."
    return "Done." if prompt.messages[-1].role == "tool" else ScriptedModel.call("pay")

agent = Agent("a", ScriptedModel(script), tools=[tool(name="pay", approval=True)(lambda: "Paid.")])
"""
PAUSE = """
window, history = 5000, [Message(role, "word " * 40) for role in ["user", "assistant"] * 20]
paused = asyncio.run(agent.run([*history, Message("user", "Pay")]))
sys.stdout.buffer.write(paused.checkpoint.dumps())
"""
RESUME = """
window, checkpoint = 10**6, Checkpoint.loads(sys.stdin.buffer.read())
(request,) = asyncio.run(agent.run(checkpoint=checkpoint)).pending
print(asyncio.run(agent.run(checkpoint=checkpoint, answers={request.id: "yes"})).outputs)
"""


def test_the_release_resumes_a_turn_that_paused_after_a_summary(release):
    def run(source, code, given=b""):
        env = clean_environment({"PYTHONPATH": str(source / "src")})
        return subprocess.check_output([sys.executable, "-c", AGENT + code], input=given, env=env)

    stored = run(ROOT, PAUSE)
    assert b"tool:compact" in stored
    assert run(release, RESUME, stored).strip() == b"['Done.']"
