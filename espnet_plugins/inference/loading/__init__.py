"""Load and save trained models: built-in, packed, or in an experiment directory."""
