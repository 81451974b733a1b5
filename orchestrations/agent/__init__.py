"""The agent: its loop, and the prompt that it builds for each model call."""
