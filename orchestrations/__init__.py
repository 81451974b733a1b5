"""Agents, their models and tools, and five ways for them to work together."""

from .agent.loop import Agent
from .frameworks.attempt import hosted_context
from .frameworks.host import host
from .models import Model, ModelError, Prompt, Reply, ToolSpec
from .models.openai_chat import OpenAIChat
from .models.openai_responses import OpenAIResponses
from .patterns.concurrent import concurrent
from .patterns.group_chat import group_chat
from .patterns.handoff import handoff
from .patterns.magentic import magentic
from .patterns.sequential import sequential
from .quorum import quorum
from .requests import Approval, HandoffUserInput, OutputReview, PlanReview, Review, ToolApproval
from .tools.functions import tool
from .tools.handoffs import Transfer
from .tools.mcp import MCP

__all__ = [
    "MCP",
    "Agent",
    "Approval",
    "HandoffUserInput",
    "Model",
    "ModelError",
    "OpenAIChat",
    "OpenAIResponses",
    "OutputReview",
    "PlanReview",
    "Prompt",
    "Reply",
    "Review",
    "ToolApproval",
    "ToolSpec",
    "Transfer",
    "concurrent",
    "group_chat",
    "handoff",
    "host",
    "hosted_context",
    "magentic",
    "quorum",
    "sequential",
    "tool",
]
