"""Where features meet: each rule is tried by every way in which a client can reach it."""
