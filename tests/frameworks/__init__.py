"""Hosting, tested against the real frameworks. `make test-frameworks` installs them."""

import os

# Before any of them is imported, here and in the servers that the tests start.
os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
