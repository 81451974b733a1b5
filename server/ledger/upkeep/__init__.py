"""Jobs that go through whole records: erasing, rebuilding the lists and changing keys."""
