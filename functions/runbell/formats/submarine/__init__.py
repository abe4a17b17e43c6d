"""Apache Submarine's one kind of job."""
