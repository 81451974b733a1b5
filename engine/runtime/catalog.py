"""The definitions at hand, by name and version."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from ..errors import VersionMissing


class Versioned(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def version(self) -> int: ...


W = TypeVar("W", bound=Versioned, covariant=True)


class Catalog(Generic[W]):
    def __init__(self, workflows: Iterable[W]) -> None:
        self._versions: dict[str, dict[int, W]] = {}
        for workflow in workflows:
            versions = self._versions.setdefault(workflow.name, {})
            if versions.setdefault(workflow.version, workflow) is not workflow:
                raise ValueError(
                    f"Two workflows are named {workflow.name!r}, both with version "
                    f"{workflow.version}. Give one of them another name or version."
                )
        self._latest = {name: each[max(each)] for name, each in self._versions.items()}

    def __iter__(self) -> Iterator[W]:
        """The highest version of each."""
        return iter(self._latest.values())

    def __len__(self) -> int:
        return len(self._latest)

    def latest(self, name: str) -> W | None:
        return self._latest.get(name)

    def versions(self, name: str) -> list[int]:
        return sorted(self._versions.get(name, ()))

    def exactly(self, name: str, version: int, *, or_later: bool = False) -> W:
        versions = self._versions.get(name, {})
        if or_later and versions and max(versions) >= version:
            return self._latest[name]
        if version in versions:
            return versions[version]
        at_hand = ", ".join(f"{n} version {v}" for n in self._versions for v in self.versions(n))
        raise VersionMissing(
            f"The checkpoint has an unfinished call of {name} version {version}, which is not "
            f"among the workflows at hand ({at_hand[:200]}). Serve that version beside the new one."
        )
