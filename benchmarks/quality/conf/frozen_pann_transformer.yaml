# The paper's PANN + Transformer, reduced in the same way as frozen_pann_gru.yaml.
extends: frozen_pann_gru.yaml

decoder: cached_transformer
decoder_conf:
  hidden_size: 128
  attention_heads: 4
  linear_units: 256
  num_blocks: 2
  dropout_rate: 0

optim_conf:
  lr: 4.0e-3
scheduler_conf:
  final_lr: 4.0e-4
