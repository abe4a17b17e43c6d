"""The server, and the conventions of Google's REST APIs."""
