"""Conversions of stored dictionaries from format 1 to the current format."""
