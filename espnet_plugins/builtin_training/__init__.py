"""Build the training corpus of the built-in model `base`, and export the trained model."""
