"""`runbell demo`."""
