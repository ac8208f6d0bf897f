"""Caption text processing: normalization, tokenization, stemming and keyword mining."""
