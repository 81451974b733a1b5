"""The variables that switch off the telemetry and update checks of the hosted frameworks."""

QUIET = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
