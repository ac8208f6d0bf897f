"""One task for each kind of training: captioner, proxy space, keywords, LM and word2vec."""
