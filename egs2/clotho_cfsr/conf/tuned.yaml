# The best measured settings for precomputed features. Most of the gain comes from the decoding
# options: see RESULTS.md.
frontend: null

encoder: projection
encoder_conf:
  output_size: 384
  dropout_rate: 0.3

decoder: attention_gru
decoder_conf:
  hidden_size: 384
  dropout_rate: 0.4

model_conf:
  proxy_weight: 0.5
  encoder_proxy_ratio: 2
  lsm_weight: 0.1
  final_teacher_forcing: 1.0

batch_size: 64  # (clip, caption) pairs
precision: auto
grad_clip: 0.5
max_epoch: 8
optim: adamw
optim_conf:
  lr: 2.0e-3
  weight_decay: 0.3
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.05
  final_lr: 1.5e-4

valid_search_conf:
  repeat_penalty: 10
  rarity_bonus: 0.15
search_conf:
  beam_size: 8
  repeat_penalty: 10
  rarity_bonus: 0.15
  consensus_samples: 96
