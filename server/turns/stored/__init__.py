"""Stored responses and conversations, as the callers who may read or delete them see them."""
