"""Starting jobs on a calendar."""
