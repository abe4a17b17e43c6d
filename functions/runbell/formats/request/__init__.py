"""What surrounds a job: the request, a schedule or a watch."""
