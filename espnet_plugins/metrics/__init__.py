"""Captioning metrics: the `Metric` base class, the built-in metrics and their registry."""
