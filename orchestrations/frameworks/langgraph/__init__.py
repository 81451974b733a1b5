"""LangGraph: compiled graphs, entrypoints, and the agents of `create_agent`."""

from .adapter import adapt

__all__ = ["adapt"]
