"""Benchmarks of caption quality."""
