"""Workflows drawn as nodes and edges, on the same journal as functions."""

from .builder import Graph

__all__ = ["Graph"]
