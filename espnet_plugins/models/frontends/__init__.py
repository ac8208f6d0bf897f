"""Frontends, which map waveforms to features and are never trained."""
