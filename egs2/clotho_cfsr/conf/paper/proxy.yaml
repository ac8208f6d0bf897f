# Proxy-space training as in the paper. It converges slowly at this learning rate, so the
# default is conf/proxy.yaml.
word_embedding: google-bert/bert-base-uncased
caption_encoder: lstm
caption_encoder_conf:
  hidden_size: 1024
  output_size: 512
  precision: float32

model_conf:
  scale: 10
  include_positive: false  # the authors' code uses true

batch_size: 64  # clips
captions_per_clip: 3
max_epoch: 500
optim: adam
optim_conf:
  lr: 0.01
