"""Benchmarks of run time and peak memory. `run` is the main suite."""
