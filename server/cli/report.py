"""What an operator's command has to say, for a person or for a program."""

from __future__ import annotations

import json
from dataclasses import dataclass

import typer

from .mistakes import printable


@dataclass(slots=True)
class Report:
    data: object
    lines: list[str]
    whole: bool = True
    """All that was asked for has been done. Otherwise the exit status is 1."""

    def show(self, *, as_json: bool) -> None:
        print(json.dumps(self.data, indent=2) if as_json else printable("\n".join(self.lines)))
        if not self.whole:
            raise typer.Exit(1)
