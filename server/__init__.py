"""The Responses API over workflows, and the stores that make them durable."""

from .app import create_app

__all__ = ["create_app"]
