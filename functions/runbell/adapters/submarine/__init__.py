"""Apache Submarine."""
