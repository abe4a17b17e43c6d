"""How a job moves from state to state."""
