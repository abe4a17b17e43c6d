"""Vertex AI, and its logs in Cloud Logging."""
