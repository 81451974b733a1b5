"""Microsoft Agent Framework: its workflows, orchestrations and agents."""

from .adapter import adapt

__all__ = ["adapt"]
