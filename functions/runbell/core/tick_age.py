"""What the server and the command agree is healthy."""

LATE_AFTER = 300.0
"""Seconds without a good tick before that is a problem: five of the deployed ticks."""
