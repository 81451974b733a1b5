"""Turns, in terms that belong to no wire.

A request goes through request.py, locate.py, twins.py, decide.py and admission.py, in that order.
turn.py then runs it, and follow.py brings the result to its client. docs/architecture.md tells the
whole way.
"""
