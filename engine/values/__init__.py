"""Plain data that every other layer uses: messages, the caller, and token counts."""
