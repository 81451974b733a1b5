"""The store on Redis or Valkey: one node, Sentinel or Cluster.

The `redis` package connects, speaks the protocol, asks the Sentinels and maps a Cluster's slots.
A command takes this way to it:

    store.py      makes commands of the store's contract
    router.py     picks the node by topology.py, and decides what may be sent again
    pipeline.py   sends the commands of all callers together, on one of the package's connections
    replicas.py   holds back their replies until a failover cannot undo them

Commands do not go through the package's `Redis` and `RedisCluster`. Their errors do not say whether
a command may have run, and they choose the connection, but WAIT counts only on the one that wrote.
"""

from .store import RedisStore
from .urls import parse_redis_url

__all__ = ["RedisStore", "parse_redis_url"]
