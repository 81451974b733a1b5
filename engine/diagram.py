"""The shape of a workflow, as data and as Mermaid."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import count
from typing import Any, Protocol

Edge = tuple[str, str, str]
"""A source's name, a target's name, and a label that may be empty."""


class Drawable(Protocol):
    """What a diagram needs of a workflow."""

    name: str
    edges: tuple[Edge, ...]
    _fn: Callable[..., Awaitable[Any]]
    _is_function: bool

    @property
    def parts(self) -> Sequence[Drawable]: ...


def outline(workflow: Drawable, above: tuple[Drawable, ...] = ()) -> dict[str, Any]:
    """`{name, parts, edges}`, with each part an outline. Recursion shows as a part with none."""
    if workflow in above:
        return {"name": workflow.name, "parts": [], "edges": []}
    return {
        "name": workflow.name,
        "parts": [outline(part, (*above, workflow)) for part in _parts(workflow)],
        "edges": [
            {"source": a, "target": b, "label": label or ""} for a, b, label in workflow.edges
        ],
    }


def _parts(workflow: Drawable) -> list[Drawable]:
    """Its declared parts or, for a plain function, the workflows that its code names."""
    if workflow.parts or not workflow._is_function:
        return list(workflow.parts)
    fn = workflow._fn
    codes, names = [getattr(fn, "__code__", None)], []
    for code in codes:
        if hasattr(code, "co_names"):
            names += code.co_names  # type: ignore[union-attr]
            codes += code.co_consts  # type: ignore[union-attr]
    values: list[Any] = [getattr(fn, "__globals__", {}).get(name) for name in names]
    for cell in getattr(fn, "__closure__", None) or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    workflows = [v for v in values if any(c.__name__ == "Workflow" for c in type(v).__mro__)]
    # Its own name among them is most often that of an attribute, as in `client.refund(...)`.
    return list({v.name: v for v in workflows if v is not workflow}.values())


def mermaid(workflow: Drawable) -> str:
    ids = (f"n{number}" for number in count())
    return "\n".join(["flowchart TD", *_draw(outline(workflow), next(ids), ids, "  ")]) + "\n"


def _draw(shape: dict[str, Any], id: str, ids: Iterator[str], indent: str) -> Iterator[str]:
    if not shape["parts"]:
        yield f'{indent}{id}["{_escape(shape["name"])}"]'
        return
    yield f'{indent}subgraph {id}["{_escape(shape["name"])}"]'
    named: dict[str, str] = {}
    for part in shape["parts"]:
        named[part["name"]] = next(ids)
        yield from _draw(part, named[part["name"]], ids, indent + "  ")
    for edge in shape["edges"]:
        for end in (edge["source"], edge["target"]):
            if end not in named:  # a pattern's own actor, such as the user
                named[end] = next(ids)
                yield f'{indent}  {named[end]}(["{_escape(end)}"])'
        arrow = f'-- "{_escape(edge["label"])}" -->' if edge["label"] else "-->"
        yield f"{indent}  {named[edge['source']]} {arrow} {named[edge['target']]}"
    yield f"{indent}end"


def _escape(text: str) -> str:
    return "".join(f"#{ord(c)};" if c in '"#<>`&\n' else c for c in text)
