"""An insurance claim: documents by an event, a reminder, an escalation, two seniors and a bank.

Send it {"id": "C1", "amount": 5000}. Then, as the outside world:

    POST /events  {"name": "documents", "key": "C1", "data": {"files": ["photo.jpg"]}}
    POST /events  {"name": "bank", "key": "C1", "data": {"paid": true}}
"""

import logging
from datetime import timedelta

from pydantic import BaseModel, Field

from rejoinder import Context, Request, workflow
from rejoinder.orchestrations import Approval

log = logging.getLogger(__name__)

DAY = timedelta(days=1)
SMALL = 1000
"""Claims up to this sum are paid with nobody asked."""
PAID: dict[str, int] = {}  # Stands for a bank, which would outlive this process.


class Claim(BaseModel):
    id: str = Field(min_length=1, max_length=64)
    amount: int = Field(gt=0)


class Documents(BaseModel):
    files: list[str] = Field(min_length=1)


class Confirmation(BaseModel):
    paid: bool


class Verdict(Approval):
    """Yes or no. A yes may bring another amount."""

    amount: int | None = Field(None, gt=0, description="Another amount to pay.")


class ApproveClaim(Request[Verdict], name="approve_claim"):
    """Approve this claim?"""

    claim: str
    amount: int
    files: list[str]


class Escalation(Request[bool], name="escalation"):
    """No documents have come in five days. Keep this claim open?"""

    claim: str


async def pay(claim: str, amount: int) -> bool:
    # The claim's id is the idempotency key: another conversation may bring the same claim.
    if claim in PAID:
        return False
    PAID[claim] = amount
    log.info("Paid %d for claim %s.", amount, claim)
    return True


async def chase(ctx: Context, claim: Claim) -> None:
    """Runs beside the wait for the documents. It returns when there is no more point in waiting."""
    await ctx.sleep(2 * DAY)
    await ctx.say(f"A reminder: claim {claim.id} still needs its documents.")
    await ctx.sleep(3 * DAY)
    while await ctx.ask(Escalation(claim=claim.id), to="senior", waiting="A senior is told."):
        await ctx.sleep(5 * DAY)


async def agreed_amount(ctx: Context, claim: Claim, documents: Documents) -> int | None:
    """What two different seniors agree to pay. An edit voids the vote before it."""
    amount = claim.amount
    voters: list[str | None] = []
    while len(voters) < 2:
        request = ApproveClaim(claim=claim.id, amount=amount, files=documents.files)
        # Whoever began the turn, here the claimant, can never answer for a role.
        vote = await ctx.ask(request, to="senior", signed=True, exclude=voters)
        if not vote.value.approved:
            return None
        if vote.value.amount not in (None, amount):
            amount, voters = vote.value.amount or amount, []
        voters.append(vote.user)
    return amount


@workflow
async def claim(ctx: Context, claim: Claim) -> str:
    """Settle an insurance claim, such as {"id": "C1", "amount": 5000}."""
    await ctx.say(f"Claim {claim.id} is open. Please send its documents.")
    winner, documents = await ctx.race(
        ctx.wait_for("documents", Documents, key=claim.id), chase(ctx, claim)
    )
    if winner == 1:
        return f"Claim {claim.id} is closed, as no documents came."
    amount = claim.amount if claim.amount <= SMALL else await agreed_amount(ctx, claim, documents)
    if amount is None:
        return f"Claim {claim.id} is declined."
    if not await ctx.step(pay, claim.id, amount):
        return f"Claim {claim.id} has been paid already."
    try:
        confirmation = await ctx.wait_for("bank", Confirmation, key=claim.id, timeout=DAY)
    except TimeoutError:
        return (
            f"The bank has not confirmed the {amount} for claim {claim.id}. We will look into it."
        )
    if not confirmation.paid:
        return f"The bank could not pay the {amount} for claim {claim.id}."
    return f"Paid {amount} for claim {claim.id}."


agents = [claim]
