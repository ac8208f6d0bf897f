"""Wrappers of the Java tools: the PTB tokenizer, METEOR and SPICE."""
