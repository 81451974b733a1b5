"""Tools: functions, workflows and MCP servers, and the settling of their calls."""
