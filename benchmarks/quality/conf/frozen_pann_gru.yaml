# The paper's PANN + GRU for ESC-10 on a CPU: a frozen CNN10, a quarter of the width and fewer steps.
extends: ../../../egs2/clotho_cfsr/conf/paper/pann_gru.yaml
proxy_config: ../../../egs2/clotho_cfsr/conf/proxy_narrow.yaml

frontend: cnn10
frontend_conf:
  pool: 8
specaug: null

encoder: projection
encoder_conf:
  output_size: 128
decoder_conf:
  hidden_size: 128
  dropout_rate: 0.1
model_conf:
  final_teacher_forcing: 1.0

# One epoch of three passes over ESC-10, so that validation runs only once.
max_epoch: 1
num_iters_per_epoch: 114
optim_conf:
  lr: 1.0e-2
scheduler_conf:
  warmup_share: 0.1
  final_lr: 1.0e-3

valid_search_conf:
  beam_size: 1
