"""The limits on a tenant's requests and turns, and on a replica's streams."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import ApiError
from ..ledger.records import Response
from ..stores import StoreUnavailable
from .replica import Replica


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
