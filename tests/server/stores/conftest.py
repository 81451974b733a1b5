from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack

import pytest

from rejoinder.server.stores import Store, open_store


@pytest.fixture
async def connect() -> AsyncIterator[Callable[..., Awaitable[Store]]]:
    """Opens stores, and closes them after the test."""
    async with AsyncExitStack() as stack:

        async def connect(url: str, **options) -> Store:
            store = open_store(url, **options)
            await store.open()
            stack.push_async_callback(store.close)
            return store

        yield connect
