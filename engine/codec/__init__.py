"""Values to JSON trees and back, exactly or not at all. Stored data never names code to run."""

from .allowlist import Types
from .annotations import annotations_of
from .envelope import Json, dumps, loads, seal, unseal
from .failures import rebuild_failure, record_failure
from .fingerprints import fingerprint, schema_fingerprint
from .values import decode, encode, refers_to

__all__ = [
    "Json",
    "Types",
    "annotations_of",
    "decode",
    "dumps",
    "encode",
    "fingerprint",
    "loads",
    "rebuild_failure",
    "record_failure",
    "refers_to",
    "schema_fingerprint",
    "seal",
    "unseal",
]
