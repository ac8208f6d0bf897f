"""The components of the built-in model `base`, which captions AudioSet class probabilities."""
