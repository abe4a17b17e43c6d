"""Delivering events to channels."""
