"""The routes of each emulated service."""
