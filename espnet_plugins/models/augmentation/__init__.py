"""Data augmentations that apply in training only."""
