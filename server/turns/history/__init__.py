"""What a client resends of its chat: reading it, and recognising it as a stored one."""
