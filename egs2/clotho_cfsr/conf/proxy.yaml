# Default proxy-space training: the paper's network, with standardised word vectors, dropout,
# a lower learning rate and early stopping.
word_embedding: google-bert/bert-base-uncased
caption_encoder: lstm
caption_encoder_conf:
  hidden_size: 1024
  output_size: 512
  standardise: true
  dropout_rate: 0.2

batch_size: 64  # clips
captions_per_clip: 3
max_epoch: 30
patience: 1
optim: adam
optim_conf:
  lr: 0.001
