"""`runbell doctor --live`: one tiny job, and what it shows about Vertex AI. See docs/guides/live-check.md."""
