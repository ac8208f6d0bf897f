"""Training losses, one per module. Equation numbers refer to the paper (see docs/method.md)."""
