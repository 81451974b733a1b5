"""Every stored byte. Only this package names a field, seals a value or builds a write.

format/ has the names and the forms. The modules beside it read and write them for a turn, and
upkeep/ has the jobs that go through whole records. docs/reference/storage.md has the layout.
"""
