"""Reading what a job writes as it runs: its logs and its metrics."""
