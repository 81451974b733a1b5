"""A turn from its restore to its last write, its takeover, and following it from any replica."""
