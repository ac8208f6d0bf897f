# Self-critical sequence training of the model that --init_model names. Its frontend, networks and
# decoding options are read from that model. These settings have not been tuned.
proxy_config: proxy_narrow.yaml

losses:
  scst:
    weight: 20  # relative to the cross-entropy
    reward: cider_d
    samples: 8
model_conf:
  proxy_weight: 0.5
  lsm_weight: 0.1
  final_teacher_forcing: 1.0

# 32 clips per batch if each has five captions, so an epoch samples every clip once.
batch_size: 160
captions_per_clip: 5
grad_clip: 0.5
max_epoch: 2
min_iters_per_epoch: 16  # otherwise a small corpus would get only one step per epoch
optim: adam
optim_conf:
  lr: 5.0e-4
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.05
  final_lr: 1.0e-4

valid_search_conf:
  repeat_penalty: 10
  rarity_bonus: 0.15
