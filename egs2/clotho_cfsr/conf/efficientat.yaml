# For machines without a GPU: a GRU decoder on the frozen EfficientAT mn04.
# The decoding options are those that scored best in RESULTS.md.
extends: tuned.yaml
proxy_config: proxy_narrow.yaml

frontend: efficientat
frontend_conf:
  model: mn04
  output: both
  pool: 4  # one frame per 1.28 s

# Compared with tuned.yaml: narrower layers, fewer epochs, a higher learning rate and a wider beam.
encoder_conf:
  output_size: 256
  dropout_rate: 0.2
decoder_conf:
  hidden_size: 256
  dropout_rate: 0.2
  tied: true

batch_size: 128
max_epoch: 4
min_iters_per_epoch: 16  # otherwise a small corpus would get only one step per epoch
optim_conf:
  lr: 7.0e-3
  weight_decay: 0.2
scheduler_conf:
  final_lr: 3.0e-4

search_conf:
  beam_size: 16
