"""Annotation formats of other tools. Each module converts one format to the rows of a table."""
