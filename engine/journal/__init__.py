"""The stored state of a run: the tree of records, their format, and a checkpoint of both."""
