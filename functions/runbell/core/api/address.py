"""Where the command looks for a server when RUNBELL_URL is not set."""

DEFAULT_URL = "http://127.0.0.1:8470"
