"""What is stored of a conversation, and how it is read back. docs/storage.md has the layout."""
