"""A guard's refusal."""

from rejoinder.engine import PublicError


class Refused(PublicError):
    """The turn may not go on, for the reason given."""
