"""Who is calling, as authentication established it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, init=False)
class Caller:
    """A tenant, and where they are known a user and the user's roles. It holds no credentials."""

    tenant: str
    user: str | None
    roles: frozenset[str]

    def __init__(
        self, tenant: str = "default", user: str | None = None, roles: Iterable[str] = frozenset()
    ) -> None:
        # One role given as a string would otherwise become a set of its letters.
        names = frozenset((roles,) if isinstance(roles, str) else roles)
        if not isinstance(tenant, str) or not tenant:
            raise ValueError(f"A caller's tenant is a non-empty string, not {tenant!r}.")
        if user is not None and (not isinstance(user, str) or not user):
            raise ValueError(f"A caller's user is a non-empty string or None, not {user!r}.")
        if not all(isinstance(name, str) for name in names):
            raise ValueError(f"A caller's roles are strings, not {set(names)!r}.")
        object.__setattr__(self, "tenant", tenant)
        object.__setattr__(self, "user", user)
        object.__setattr__(self, "roles", names)
