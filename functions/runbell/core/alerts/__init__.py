"""What an alert says, and which channels get it."""
