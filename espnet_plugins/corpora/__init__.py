"""Corpus loading: from any supported layout to validated clips in Kaldi data directories."""
