"""Every stored byte. Only this package names a field, seals a value or builds a write.

docs/reference/storage.md describes what it stores.
"""
