# The paper's GRU, objective and search, reduced to about a minute of one core per run on the
# keyword corpus.
extends: ../../../egs2/clotho_cfsr/conf/precomputed.yaml
proxy_config: ../../../egs2/clotho_cfsr/conf/proxy_narrow.yaml

token_type: bpe
nbpe: 1000
encoder_conf:
  output_size: 64
  dropout_rate: 0
decoder_conf:
  hidden_size: 64
  dropout_rate: 0
  tied: true
model_conf:
  final_teacher_forcing: 1.0

precision: float32
batch_size: 96
max_epoch: 1
optim_conf:
  lr: 2.0e-2
scheduler_conf:
  warmup_share: 0.05
  final_lr: 3.0e-3

valid_batch_size: 128
valid_search_conf:
  beam_size: 1
