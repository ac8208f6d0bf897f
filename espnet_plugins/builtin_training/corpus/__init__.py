"""Build a corpus without audio: published captions, paired with synthetic AudioSet tags.

After any change that alters the output, increment `write_corpus.CORPUS_VERSION`.
"""
