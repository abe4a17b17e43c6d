"""Queues: their settings, their ledgers, and the gate before each launch."""
