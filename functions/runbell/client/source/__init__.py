"""A request's `source`: which files of the folder go, their archive, and its upload."""
