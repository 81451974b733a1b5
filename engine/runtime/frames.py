"""Where a `ctx` call is recorded, and how a replay finds its record again.

    Turn     one call of the top workflow, from its input to its return     1
    Frame    one call of any workflow within it, while its code runs        1/2
    Scope    sequential code within a frame, which numbers its calls        1/2/0, 1/2/3.1.0

A call's key depends only on its place in the code, never on timing: each branch of a `gather` has
a scope of its own. So a replay makes the same calls under the same keys. Each must match its record
in kind, name and fingerprint, and each record must be reached. Otherwise the run is refused with
`WorkflowChanged`, before anything has had an effect.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Protocol

from ..codec import Json, Types, decode, encode, fingerprint
from ..errors import CheckpointUnreadable, Refusal, UsageError, WorkflowChanged
from ..journal.tree import Entry, Record, written_order
from ..values.caller import Caller
from ..values.messages import Message, Transcript
from .catalog import Catalog
from .environment import Environment
from .scheduler import Fork, Halt, Strand


class Definition(Protocol):
    """What the runtime needs of a workflow. `Workflow` is the class that provides it."""

    name: str
    version: int
    _types: Types
    """The classes that its values may be stored as."""
    _transparent: bool
    """It is no workflow of the user's, so events do not mention it."""

    @property
    def _default(self) -> Any: ...

    @property
    def _read_input(self) -> Callable[[Sequence[Message]], Any]: ...

    def _types_within(self, outer: Types) -> Types: ...

    def _enter(self, frame: Frame, strand: Strand, value: Any) -> Awaitable[Any]:
        """Run its code."""


class Turn:
    """One call of the top workflow. It stays open over as many runs as it has pauses."""

    __slots__ = ("caller", "catalog", "entry", "hidden", "seed")

    def __init__(self, entry: Entry, seed: str, catalog: Catalog[Definition]) -> None:
        self.catalog = catalog
        """Where its unfinished calls find the versions that began them."""
        self.entry = entry
        # A turn that was interrupted keeps its seed. A paused one has none, so that each branch
        # from the pause mints ids of its own.
        self.seed: str = entry.record.get("seed", seed)
        self.caller = load_caller(entry.record["caller"])
        self.hidden: frozenset[int] = frozenset()
        """The positions of the messages that its code sees emptied. See `Environment.hide`."""

    def read_hidden(self, run: Environment) -> None:
        if count := self.entry.record.get("hidden"):
            self.hidden = run.first_hidden(count)


def mint(seed: str, *parts: str) -> str:
    """An id that is the same on every replay of a turn, and differs between turns."""
    text = "\0".join((seed, *parts))
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def dump_caller(caller: Caller) -> Record:
    return {"tenant": caller.tenant, "user": caller.user, "roles": sorted(caller.roles)}


def load_caller(record: Record) -> Caller:
    return _caller(record["tenant"], record["user"], *record["roles"])


@lru_cache(1024)
def _caller(tenant: str, user: str | None, *roles: str) -> Caller:
    return Caller(tenant, user, roles)


class Frame:
    """One call of a workflow, while it runs."""

    __slots__ = (
        "depth",
        "entry",
        "fault",
        "parent",
        "path",
        "quiet",
        "relay",
        "run",
        "state",
        "turn",
        "types",
        "unclaimed",
        "unstarted",
        "workflow",
    )

    def __init__(
        self, run: Environment, turn: Turn, workflow: Definition, entry: Entry, parent: Frame | None
    ) -> None:
        self.run, self.turn, self.workflow, self.entry = run, turn, workflow, entry
        self.parent = parent
        self.unclaimed: set[str] | None = None
        """During a restore, the keys of recorded calls that the code has not made again yet."""
        self.unstarted: dict[str, Fork]
        """During a restore, its gathers that have a limit, by key. Branches may be queued."""
        self.fault: Exception | None = None
        """What its code raised, to explain a replay that fell short."""
        self.state: tuple[Entry, Types]
        """Where its `ctx.state` is kept, and the allowlist that reads it."""
        self.relay: tuple[Callable[..., Any], Frame] | None
        """The nearest `on_request` above it, and the frame whose code that is."""
        if parent is None:
            self.path, self.depth, self.quiet, self.relay = workflow.name, 0, False, None
            self.types = workflow._types
            turn.read_hidden(run)
            self.state = run.journal.root, self.types
        else:
            self.path, self.depth = f"{parent.path}/{workflow.name}", parent.depth + 1
            self.quiet, self.relay = parent.quiet, parent.relay
            self.types = workflow._types_within(parent.types)
            self.state = entry, self.types

    def encode(self, value: Any, where: str, hint: Any = None) -> Json:
        return encode(value, self.types, self.run.transcript, hint, where=where)

    @property
    def transcript(self) -> Transcript:
        """The transcript as its code sees it."""
        return self.run.transcript.hiding(self.turn.hidden)

    def decode(
        self,
        data: Json,
        hint: Any = None,
        types: Types | None = None,
        transcript: Transcript | None = None,
    ) -> Any:
        """What cannot be read refuses the run: it is no failure for the workflow to catch."""
        if type(data) is not dict and type(data) is not list:
            return data
        if transcript is None:
            transcript = self.transcript
        try:
            return decode(data, types or self.types, transcript, hint)
        except CheckpointUnreadable as error:
            raise self.refuse(error) from None

    def fingerprint(self, values: list[Any], hints: tuple[Any, ...] = ()) -> str:
        return fingerprint(values, self.types, self.run.transcript, hints)

    def refuse(self, error: Refusal) -> Halt:
        return self.run.refuse(self.turn.entry, error)

    def wake_turn(self) -> None:
        """Mark its turn as running again, under the version that has replayed it."""
        top = self
        while top.parent is not None:
            top = top.parent
        changes = {"status": "running", "seed": self.turn.seed, "latest": None}
        self.run.journal.amend(top.entry, version=top.workflow.version, **changes)

    def hold(self) -> None:
        """Record that it asked a once-only request, so that a host lets no two runs go on."""
        if "held" not in self.entry.record:
            self.run.journal.amend(self.entry, held=True)

    def displacements(self, key: str) -> list[str]:
        """Each time that another call gave way to the one at `key`, or to one that encloses it.

        The two have one address, and must not have one idempotency key.
        """
        found: list[str] = []
        frame: Frame | None = self
        while frame is not None:
            found += [str(frame.depth)] * frame.entry.record.get("displaced", ()).count(key)
            key, frame = frame.entry.key, frame.parent
        return found

    def new_scope(self) -> Scope:
        """The scope in which its code begins, or begins again after `ctx.restart`."""
        if self.entry.children and self.run.scheduler.replaying:
            self.unstarted = {}
            self.unclaimed = {
                key
                for key, entry in self.entry.children.items()
                if entry.record["kind"] not in ("value", "retry")
                and "tentative" not in entry.record
            }
            self.run.replay_checks.append(self._check_replayed)
        restarts = self.entry.record.get("restarts")
        return Scope(self, self, f"r{restarts}." if restarts else "")

    def enter(self) -> Scope:
        """The scope of the running strand, in which this frame's `ctx` makes its next call."""
        scope = self.run.scheduler.strand().scope
        if not isinstance(scope, Scope):
            raise UsageError(
                "A step cannot make ctx calls or set state, as it is not run again on a restore. "
                "Return a value from the step, and make the call in the workflow. A tool that "
                "must ask or wait is written as a @workflow."
            )
        if scope.frame is not self:
            raise UsageError(
                f"The ctx of {self.path} was used inside {scope.frame.path}, which has its own."
            )
        return scope

    def changed(self, recorded: str, now: str) -> WorkflowChanged:
        return WorkflowChanged(
            f"{self.path} has changed since it paused: the checkpoint records {recorded}, but the "
            f"code now {now}. Serve the old code under its own version, or withdraw the request."
        )

    def _check_replayed(self) -> None:
        """Raise if the replay is idle, and some recorded calls have not been made again."""
        if not self.unclaimed:
            return
        # Under a limit, a branch that a resumed failure tries again can keep later ones waiting.
        later = tuple(f"{key}.{n}." for key, fork in self.unstarted.items() for n in fork.queue)
        if not (missed := [key for key in self.unclaimed if not key.startswith(later)]):
            return
        record = self.entry.children[min(missed, key=written_order)].record
        now = f"raises {type(self.fault).__name__} before it" if self.fault else "does not reach it"
        self.run.refused_turn = self.turn.entry
        raise self.changed(describe(record["kind"], record.get("name", "")), now) from self.fault


def describe(kind: str, name: str) -> str:
    return f"{kind} {name}" if name else f"a call of {kind}"


class Scope:
    """A stretch of sequential code, which numbers its `ctx` calls as they are made.

    `frame` is the call whose `ctx` it uses, and `owner` the one under whose entry it is recorded.
    They differ only in an `on_request` handler, which is the parent's code run at the child's ask.
    `relaying` is then the `Asking` that the handler was given.
    """

    __slots__ = ("count", "frame", "owner", "prefix", "relaying")

    def __init__(self, frame: Frame, owner: Frame, prefix: str, relaying: object = None):
        self.frame, self.owner, self.prefix, self.relaying = frame, owner, prefix, relaying
        self.count = 0

    def claim(self) -> str:
        """The key of the next call."""
        key = f"{self.prefix}{self.count}"
        self.count += 1
        return key

    def branch(self, key: str) -> Scope:
        return Scope(self.frame, self.owner, f"{key}.", self.relaying)

    def address(self, key: str) -> str:
        return f"{self.owner.entry.address}/{key}"

    def recorded(self, key: str, kind: str, name: str = "", print: str = "") -> Entry | None:
        """The entry of this call, if it has been made before. Any other call there ends the run."""
        owner = self.owner
        entry = owner.entry.children.get(key)
        if entry is None or entry.record["kind"] == "retry":
            return None
        if owner.unclaimed:
            owner.unclaimed.discard(key)
        record, journal = entry.record, owner.run.journal
        alike = record["kind"] == kind and record["name"] == name
        if alike and record["print"] == print:
            if "tentative" in record:
                journal.amend(entry, tentative=None)
            return entry
        if "tentative" in record:
            journal.remove(entry)
            journal.amend(owner.entry, displaced=[*owner.entry.record.get("displaced", ()), key])
            return None
        now = f"makes {describe(kind, name)}"
        if alike:
            what = "fields or another answer type" if kind == "ask" else "arguments"
            now += f" with other {what} ({print}, was {record['print']})"
        then = describe(record["kind"], record.get("name", ""))
        raise owner.refuse(owner.changed(then, now))

    def record(self, key: str, kind: str, name: str = "", print: str = "", **more: Any) -> Entry:
        record = {"kind": kind, "name": name, "print": print, **more}
        return self.owner.run.journal.add(self.owner.entry, key, record)

    def loosen_since(self, count: int) -> None:
        """The code may go another way from ordinal `count` on, so those calls no longer bind it.

        What had an effect or an answer is kept as *tentative*: it counts if the same call is made
        in the same place again, and gives way to any other.
        """
        if count == self.count:
            return
        journal = self.owner.run.journal
        for key, entry in list(self.owner.entry.children.items()):
            ordinal = key.removeprefix(self.prefix).partition(".")[0]
            if key.startswith(self.prefix) and ordinal.isdecimal() and int(ordinal) >= count:
                record = entry.record
                returned = record["kind"] == "call" and "result" in record
                if returned or record["kind"] == "step" or "outcome" in record:
                    journal.amend(entry, tentative=True)
                else:
                    journal.remove(entry)


async def begin(scope: Scope, entry: Entry | None) -> Strand:
    """The strand that awaits a `ctx` call, once the call may go ahead."""
    strand = scope.frame.run.scheduler.strand()
    if strand.scope is None:
        scope.frame.enter()  # raises: this is inside a step
    if entry is None and strand.fork.scheduler.replaying:
        await strand.pass_gate()
    if entry is None and strand.fork.cut_off:
        await strand.stop()
    return strand
