"""What a replica does unasked: takeovers, timers, events, schedules, webhooks and expiry."""
