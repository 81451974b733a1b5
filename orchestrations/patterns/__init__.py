"""The five patterns. Each is a function that returns a workflow."""
