"""Decode captions with beam search and minimum Bayes risk reranking."""
