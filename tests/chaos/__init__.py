"""Conversations through nginx on three replicas, under kills, freezes and drains, and a checker."""
