"""Work on one job: accepting it, moving it forward, and what people ask of it."""
