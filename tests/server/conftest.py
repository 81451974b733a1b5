import pytest

from rejoinder.server.stores import open_store


@pytest.fixture
async def store(store_url):
    store = open_store(store_url)
    await store.open()
    yield store
    await store.close()
