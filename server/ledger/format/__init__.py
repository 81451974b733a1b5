"""The names and forms of all that is stored. Nothing here reads or writes the store."""
