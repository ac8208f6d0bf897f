# Proxy-space training for conf/efficientat.yaml: a narrower LSTM, at a quarter of the cost.
extends: proxy.yaml

caption_encoder_conf:
  hidden_size: 384
  output_size: 256

max_epoch: 5
optim_conf:
  lr: 0.002
