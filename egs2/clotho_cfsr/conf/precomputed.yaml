# For a corpus with one .npy array of shape (frames, size) per clip instead of audio.
frontend: null

encoder: projection
encoder_conf:
  output_size: 512

decoder: attention_gru
decoder_conf:
  hidden_size: 512
  dropout_rate: 0.5

model_conf:
  proxy_weight: 0.5
  lsm_weight: 0.1
  final_teacher_forcing: 0.7

batch_size: 32  # (clip, caption) pairs
precision: auto
grad_clip: 0.5
max_epoch: 10
optim: adam
optim_conf:
  lr: 5.0e-4
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.1
  final_lr: 5.0e-5

search_conf:
  beam_size: 3
