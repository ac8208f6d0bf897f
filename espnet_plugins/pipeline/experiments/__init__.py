"""Experiment directories: saved options, provenance, extension, listing and cleanup."""
