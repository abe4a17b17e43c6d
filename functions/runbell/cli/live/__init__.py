"""`runbell doctor --live`: what one tiny job shows about Vertex AI. See docs/reference/live-check.md."""
