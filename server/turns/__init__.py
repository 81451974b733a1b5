"""Turns, in terms that belong to no wire.

    operations/   the inbox, steering, events and compaction
    admit/        from a request (request.py) to its place (place.py), a decision and a first write
    stored/       stored responses and conversations, for those who may read or delete them
    run/          a turn from its restore to its last write, and following it from any replica
    replica.py    what the turns of one process share
    history/      what a client resends of its chat
    output/       a turn's timeline, trace and requests
    pacing/       how a busy replica keeps its pace

Each imports only those below it. docs/architecture.md follows one request the whole way.
"""
