"""Agents of other frameworks, run as workflows. docs/guides/hosting.md is the user's guide.

    host        recognises an object, and picks its adapter
    loop        the workflow: run a leg, ask what it asks, run the next
    legs        running one leg as a long step
    asking      putting a leg's requests to people
    adapter     what the loop and an adapter say to each other
    attempt     one attempt at a leg: what it has finished, and what it says
    storage     a framework's objects as values that the codec can store
    declared    the user's own classes, found so that they need not list them

The rest are the adapters. Each imports its framework, so only `host` imports them.
"""
