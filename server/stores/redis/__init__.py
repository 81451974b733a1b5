"""The store on Redis or Valkey: one node, Sentinel or Cluster.

The client is built on hiredis, Redis's own protocol library, and not on redis-py's clients. Those
repeat a write whose reply was lost, cannot send WAIT on a write's own connection in a Cluster,
and do not let concurrent callers share a pipeline.
"""

from .store import RedisStore

__all__ = ["RedisStore"]
