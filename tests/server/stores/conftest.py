from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack

import pytest

from rejoinder.server.stores import Store, open_store
from tests.simulation.store import Data, MemoryStore

MEMORY = "memory:"


@pytest.fixture
def memory_url() -> str:
    """The simulation's store, which only `make_store` and `connect` know."""
    return MEMORY


@pytest.fixture
def make_store() -> Callable[..., Store]:
    data = Data()

    def make_store(url: str, **options) -> Store:
        return MemoryStore(data, **options) if url == MEMORY else open_store(url, **options)

    return make_store


@pytest.fixture
async def connect(make_store) -> AsyncIterator[Callable[..., Awaitable[Store]]]:
    """Opens stores, and closes them after the test."""
    async with AsyncExitStack() as stack:

        async def connect(url: str, **options) -> Store:
            store = make_store(url, **options)
            await store.open()
            stack.push_async_callback(store.close)
            return store

        yield connect
