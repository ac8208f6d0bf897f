"""Tensor utilities and layers that models, losses and metrics share."""
