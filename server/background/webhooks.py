"""Sending webhooks, signed as the Standard Webhooks specification says, at least once each."""

from __future__ import annotations

import hmac
import time
from base64 import b64encode
from dataclasses import replace
from typing import TYPE_CHECKING

from rejoinder.engine.host import dumps

from ..ledger import outbox
from ..ledger.format.indexes import WebhookEntry
from ..ledger.janitor import remove
from ..ledger.outbox import Webhook
from ..settings import Settings, webhook_key
from ..stores import IndexEntry
from ..turns.replica import Replica, log

if TYPE_CHECKING:
    import aiohttp

_PATIENCE = 15
"""Seconds that a receiver has for its reply."""
_LONGEST_DELAY, _GIVE_UP_AFTER = 3600, 24 * 3600


class Webhooks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def send(self, replica: Replica, due: WebhookEntry, entry: IndexEntry) -> None:
        store, key = replica.store, due.key

        async def is_queued() -> bool:
            return await outbox.read(store, key, due.id) is not None

        if (queued := await outbox.read(store, key, due.id)) is None:
            await replica.janitor.drop(entry, is_queued)
            return
        if queued.not_before > store.now():
            return await replica.janitor.postpone([entry], queued.not_before)
        # If this replica dies, another tries again when the attempt would have timed out.
        attempt = replace(queued, attempts=queued.attempts + 1)
        if not (webhook := await outbox.put_off(store, key, attempt, store.now() + _PATIENCE + 1)):
            return
        if trouble := await self._post(*self._signed(webhook)):
            about = {"webhook_id": webhook.id, "tenant": key.tenant, "attempt": webhook.attempts}
            again = store.now() + min(2 ** min(webhook.attempts - 1, 12), _LONGEST_DELAY)
            if again <= webhook.created_at + _GIVE_UP_AFTER:
                log.warning("A webhook will be sent again: %s.", trouble, extra=about)
                await outbox.put_off(store, key, webhook, again)
                return
            log.error("A webhook is given up after a day: %s.", trouble, extra=about)
        await outbox.drop(store, key, webhook)
        await remove(store, [entry])

    def _signed(self, webhook: Webhook) -> tuple[bytes, dict[str, str]]:
        assert self._settings.webhook_secret is not None
        event = {"id": webhook.id, "object": "event", "created_at": int(webhook.created_at)}
        body, now = dumps(event | {"type": webhook.type, "data": webhook.data}), int(time.time())
        signed = f"{webhook.id}.{now}.".encode() + body
        signature = hmac.digest(webhook_key(self._settings.webhook_secret), signed, "sha256")
        return body, {
            "content-type": "application/json",
            "webhook-id": webhook.id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }

    async def _post(self, body: bytes, headers: dict[str, str]) -> str | None:
        """What went wrong, in words that leave out the URL, which may hold a secret."""
        import aiohttp  # it is slow to load, and most servers send no webhooks

        assert self._settings.webhook_url is not None
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=_PATIENCE),
            )
        url = self._settings.webhook_url.get_secret_value()
        try:
            async with self._session.post(
                url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                return None if 200 <= reply.status < 300 else f"its receiver said {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return f"sending it raised {type(error).__name__}"
