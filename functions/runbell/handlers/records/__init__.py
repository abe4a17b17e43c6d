"""How records lie in the store."""
