"""What a replica does with no client asking: takeovers, deadlines and expiry."""
