# Proxy-space training for the built-in model: the paper's network at the decoder's width,
# with random word vectors instead of BERT.
word_embedding: random
caption_encoder: lstm
caption_encoder_conf:
  hidden_size: 256
  output_size: 256
  dropout_rate: 0.2

batch_size: 64  # clips
captions_per_clip: 3
max_epoch: 2  # the corpus contains each Clotho clip three times
optim: adam
optim_conf:
  lr: 0.003
