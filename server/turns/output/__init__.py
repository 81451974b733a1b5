"""What a turn gives out, on any wire: its timeline, its trace and its requests."""
