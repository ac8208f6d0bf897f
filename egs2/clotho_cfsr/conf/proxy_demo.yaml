# Proxy-space training for the synthetic demo: a small network that needs no download.
word_embedding: random
caption_encoder: lstm
caption_encoder_conf:
  hidden_size: 128
  output_size: 128

batch_size: 64
captions_per_clip: 3
max_epoch: 10
optim: adam
optim_conf:
  lr: 0.003
