"""The OpenAI Agents SDK."""

from .adapter import adapt

__all__ = ["adapt"]
