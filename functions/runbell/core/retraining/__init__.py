"""What follows a good run: a version in the Model Registry, and the next step."""
