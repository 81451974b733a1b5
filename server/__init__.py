"""The Responses API over workflows, and the stores that make them durable."""

from .app import create_app
from .background.schedule import Schedule

__all__ = ["Schedule", "create_app"]
