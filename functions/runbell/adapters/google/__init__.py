"""Firestore, Pub/Sub, and signing in to Google's APIs."""
