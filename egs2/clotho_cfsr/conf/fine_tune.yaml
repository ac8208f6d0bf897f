# Training settings for --init_model. The frontend, the networks and the decoding options are
# read from the initial model.
model_conf:
  proxy_weight: 0.5
  lsm_weight: 0.1
  final_teacher_forcing: 1.0

batch_size: 32  # (clip, caption) pairs
grad_clip: 0.5
max_epoch: 8
optim: adam
optim_conf:
  lr: 5.0e-4
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.05
  final_lr: 5.0e-5
