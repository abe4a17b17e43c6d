"""The work that follows a job's end: its experiment run, its model and its next step."""
