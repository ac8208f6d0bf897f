"""Caption audio with a trained model."""
