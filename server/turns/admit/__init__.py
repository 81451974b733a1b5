"""From a turn request to a running turn: locate, look for a twin, decide, and admit."""
