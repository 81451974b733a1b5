"""The limits on a tenant's requests, turns and tokens, and on a replica's streams."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rejoinder.engine import Usage

from ..errors import ApiError
from ..ledger.format.records import Response
from ..stores import StoreUnavailable
from .replica import Replica, log


async def count_request(replica: Replica, tenant: str) -> None:
    limit = replica.settings.tenant_requests_per_minute
    if limit and (wait := await replica.quotas.count_request(tenant, limit)) is not None:
        message = f"This tenant may make {limit:,} requests a minute (tenant_requests_per_minute)."
        raise ApiError("rate_limit_exceeded", message, retry_after=wait)


async def count_turn(replica: Replica, response: Response) -> None:
    limit, seconds = replica.settings.tenant_concurrent_turns, replica.settings.lease_seconds
    if not limit or response.unattended:
        return
    if not await replica.quotas.count_turn(response, seconds, limit):
        message = f"This tenant may run {limit:,} turns at once (tenant_concurrent_turns)."
        raise ApiError("rate_limit_exceeded", message)


async def check_budget(replica: Replica, tenant: str) -> None:
    limit, budgets = replica.settings.tenant_tokens_per_day, replica.budgets
    if limit and await budgets.spent(tenant) >= limit:
        message = (
            f"This tenant has spent its {limit:,} tokens for today (tenant_tokens_per_day). "
            "The day ends at midnight UTC."
        )
        raise ApiError("rate_limit_exceeded", message, retry_after=budgets.seconds_left_today())


async def count_tokens(replica: Replica, tenant: str, usage: Usage | None) -> None:
    if replica.settings.tenant_tokens_per_day and usage is not None:
        try:
            await replica.budgets.spend(tenant, usage.input_tokens + usage.output_tokens)
        except StoreUnavailable as error:
            log.warning("A turn's tokens will be counted with the next turn's: %s", error)


async def release_turn(replica: Replica, response: Response) -> None:
    """At once, so that a client's next turn does not find its last one in the way."""
    if replica.settings.tenant_concurrent_turns:
        with suppress(StoreUnavailable):  # then it lapses with the lease
            await replica.quotas.release_turn(response)


@contextmanager
def stream_slot(replica: Replica) -> Iterator[None]:
    """Counts a stream as open while it is being prepared, so that a burst cannot pass the limit."""
    if replica.streams >= (limit := replica.settings.max_streams):
        message = f"This replica has its limit of {limit:,} open streams (max_streams). Try again."
        raise ApiError("rate_limit_exceeded", message)
    replica.streams += 1
    try:
        yield
    finally:
        replica.streams -= 1
