"""What else a client can ask for: the inbox, steering, events and compaction."""
