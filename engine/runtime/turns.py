"""The top of the journal: each open turn, and input that waits to become one.

    input ──> running ──> returned: its records are removed
               ↑  │ ↑ └──> broken, by a failure or a cancel ──> given up: removed
       settled │  ↓ └──────── resumed ──┘
              paused

Turns overlap: a new one may begin while others are paused or broken. Input that comes together with
answers is queued in the journal until their turns are idle, so that it sees what they did.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..answers import to_json_text
from ..answers.inputs import as_messages
from ..codec import encode
from ..errors import CheckpointUnreadable, Decline, RequestWithdrawn, WorkflowChanged
from ..journal.tree import Entry, Record, is_open, turn_of
from ..values.caller import Caller
from ..values.messages import Declined, Message, dump_message, load_message
from .blame import undo_failure
from .calls import invoke, report
from .catalog import Catalog
from .environment import Environment
from .frames import Definition, Frame, Scope, Turn, dump_caller
from .scheduler import Strand, Wait
from .speech import Speech, as_reply
from .waits import notice_of

_COUNT, _QUEUED = "turns", "input"
_NOTHING_QUEUED: Record = {"history": (), "messages": ()}


@dataclass(frozen=True, slots=True)
class Input:
    """What begins a turn: new messages, after any `history` that the client brought along."""

    messages: Sequence[Message] = ()
    history: Sequence[Message] = ()
    value: tuple[Any] | None = None
    """The workflow's argument, where a program gave one that is not made from the messages."""

    @classmethod
    def of(cls, value: Any) -> Input:
        messages = as_messages(value)
        return cls(messages) if messages else cls(value=(value,))


class Turns:
    """The turns of one run. It is the scheduler's `Supervisor`."""

    def __init__(
        self,
        run: Environment,
        workflow: Definition,
        catalog: Catalog[Definition],
        caller: Caller,
        seed: str,
    ) -> None:
        self._run, self._journal, self._catalog = run, run.journal, catalog
        self._workflow, self._caller, self._seed = workflow, caller, seed
        self.errors: list[Exception] = []
        self.notices: list[str] = []
        """For the chat: a sentence on each turn that an uncaught timeout or withdrawal ended."""
        self.stranded: set[str] = set()
        """Turns that cannot be restored, left as they are while another's request is withdrawn."""

    def release(self) -> None:
        vars(self).pop("_run", None)

    def _entries(self) -> list[Entry]:
        turns = [e for e in self._journal.root.children.values() if e.record["kind"] == "turn"]
        return sorted(turns, key=lambda entry: int(entry.key)) if len(turns) > 1 else turns

    def open_ids(self, turn: Entry) -> set[str]:
        below = f"{turn.address}/"
        rows = self._journal.rows.items()
        return {row["id"] for address, row in rows if is_open(row) and address.startswith(below)}

    def settle_broken(
        self,
        new_turn: bool,
        resume: bool,
        ids: Collection[str],
        only: Collection[str],
        keep: Collection[str],
        give_up: Collection[str],
    ) -> None:
        """Resume, remove or leave each broken turn, by the rules that `Run.restore` gives."""
        for turn in self._entries():
            if turn.record["status"] != "broken":
                continue
            resumed = resume and (not only or turn.key in only)
            if turn.key in give_up:
                self._journal.remove(turn)
            elif resumed or (ids and not self.open_ids(turn).isdisjoint(ids)):
                self._journal.amend(turn, status="running")
            elif new_turn and turn.key not in keep:
                self._journal.remove(turn)

    def with_status(self, status: str) -> list[str]:
        return [turn.key for turn in self._entries() if turn.record["status"] == status]

    def drop_holders(self, ids: Collection[str]) -> set[str]:
        """Remove each turn that waits on one of these requests, and return the ids so dropped."""
        dropped: set[str] = set()
        for turn in self._entries():
            if not (held := self.open_ids(turn)).isdisjoint(ids):
                self._journal.remove(turn)
                dropped |= held
        return dropped

    def to_replay(self) -> list[Entry]:
        stranded = self.stranded
        return [
            e for e in self._entries() if e.record["status"] != "broken" and e.key not in stranded
        ]

    def pause(self, strand: Strand) -> None:
        assert isinstance(strand.scope, Scope)
        turn = strand.scope.owner.turn.entry
        if turn.record["status"] != "paused":
            self._journal.amend(turn, status="paused", seed=None)

    def fail(self, error: Exception) -> None:
        self._run.stop(error)
        self._run.scheduler.halt(error)  # a restore, which `stop` lets finish, ends as well

    def break_running(self) -> None:
        for turn in self._entries():
            if turn.record["status"] == "running":
                self._journal.amend(turn, status="broken")

    def parked(self) -> list[Wait]:
        """The waits of the turns that are paused, whether or not they got to park again."""
        run, rows = self._run, self._journal.rows
        waits = {w.entry.address: w for w in (*run.waits.values(), *run.scheduler.root.waits)}
        if not waits:
            return []
        paused = set(self.with_status("paused"))
        return [wait for at, wait in waits.items() if at in rows and turn_of(at) in paused]

    # Input.

    @property
    def queued(self) -> Entry | None:
        return self._journal.root.children.get(_QUEUED)

    def queue(self, input: Input, *, check: bool) -> None:
        if check and input.value is None:
            self._workflow._read_input(input.messages)
        earlier = self.queued.record if self.queued else _NOTHING_QUEUED
        record: Record = {
            "kind": "input",
            "seed": self._seed,
            "caller": dump_caller(self._caller),
            "history": [
                *earlier["history"],
                *earlier["messages"],
                *map(dump_message, input.history),
            ],
            "messages": [dump_message(message) for message in input.messages],
        }
        if input.value is not None:
            record["value"] = self._encode(input.value[0])
        self._journal.add(self._journal.root, _QUEUED, record)

    def queued_messages(self, field: str = "messages") -> list[Message]:
        assert self.queued is not None
        try:
            return [load_message(message) for message in self.queued.record[field]]
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointUnreadable("The checkpoint's waiting input is damaged.") from error

    def drop_queued(self) -> None:
        assert self.queued is not None
        self._journal.remove(self.queued)

    def begin(self, input: Input) -> None:
        """Begin a turn now. Input that an interrupted run left waiting goes before it."""
        if self.queued is not None:
            self.queue(input, check=True)
            return self.begin_queued()
        record: Record = {"seed": self._seed, "caller": dump_caller(self._caller)}
        if input.value is not None:
            record["value"] = self._encode(input.value[0])
        self._begin(input.history, input.messages, record)

    def begin_queued(self) -> None:
        assert self.queued is not None
        self._begin(self.queued_messages("history"), self.queued_messages(), self.queued.record)
        self.drop_queued()

    def _begin(
        self, history: Sequence[Message], messages: Sequence[Message], given: Record
    ) -> None:
        run, root = self._run, self._journal.root
        for message in history:
            run.transcript.add(message, message.author, message.role == "assistant", "")
        new = [run.transcript.add(message, message.author, False, "") for message in messages]
        value = (
            given["value"] if "value" in given else self._encode(self._workflow._read_input(new))
        )
        count = root.children[_COUNT].record["count"] + 1 if _COUNT in root.children else 1
        self._journal.add(root, _COUNT, {"kind": "turns", "count": count})
        record = {
            "kind": "turn",
            "name": self._workflow.name,
            "version": self._workflow.version,
            "status": "running",
            "seed": given["seed"],
            "caller": given["caller"],
            "input": value,
        }
        if run.deletions:
            record["hidden"] = len(run.deletions)
        entry = self._journal.add(root, str(count), record)
        frame = Frame(run, Turn(entry, self._seed, self._catalog), self._workflow, entry, None)
        report(frame, "started")
        run.scheduler.root.spawn([frame])

    def _encode(self, value: Any) -> Any:
        workflow, where = self._workflow, f"the input of {self._workflow.name}"
        return encode(value, workflow._types, self._run.transcript, where=where)

    # Running one.

    async def play(self, job: Entry | Frame, strand: Strand) -> None:
        """Run a turn: a recorded one, given by its entry, or a new one, by its frame."""
        if isinstance(job, Frame):
            await strand.pass_gate()
        frame = job if isinstance(job, Frame) else self._restored(job)
        strand.scope = None
        try:
            await invoke(frame, strand, frame.decode(frame.entry.record["input"]), self._finish)
        except Exception as error:
            if strand.over:
                raise
            if notice := notice_of(error):
                self.notices.append(notice)
            if isinstance(error, RequestWithdrawn):
                return self._journal.remove(frame.entry)
            if isinstance(error, Decline):
                refusal = Message("assistant", [Declined(str(error))])
                Speech(frame, frame.entry.address, quiet=False).end(refusal, even_if_empty=True)
                self._run.outputs.append(refusal.text)
                return self._journal.remove(frame.entry)
            undo_failure(error, strand)
            self._journal.amend(frame.entry, status="broken", seed=frame.turn.seed)
            self.errors.append(error)

    def _restored(self, entry: Entry) -> Frame:
        run, record = self._run, entry.record
        try:
            found = self._catalog.exactly(
                record["name"], record["version"], or_later="latest" in record
            )
        except WorkflowChanged as error:
            raise run.refuse(entry, error) from None
        return Frame(run, Turn(entry, self._seed, self._catalog), found, entry, None)

    def _finish(self, frame: Frame, result: Any) -> None:
        """Say the return value last, unless the client has heard it already."""
        is_messages = isinstance(result, Message) or (isinstance(result, list) and result)
        messages = as_messages(result) if is_messages else None
        if messages is not None:
            replies = [as_reply(message) for message in messages if not message.said]
            outputs = [reply.text for reply in replies]
        elif result is not None:
            text = result if isinstance(result, str) else to_json_text(result)
            replies, outputs = [as_reply(text)], [result]
        else:
            replies, outputs = [], []
        for reply in replies:
            Speech(frame, frame.entry.address, quiet=False).end(reply, even_if_empty=True)
        self._run.outputs += outputs
        self._journal.remove(frame.entry)
        report(frame, "finished")
