# The full-size CNN10 and GRU with no pretrained weights, for small corpora.
frontend: log_mel
frontend_conf:
  preset: atcnn  # 50 frames per second
  min_power: 1.0e-5

encoder: cnn10
encoder_conf:
  dropout_rate: 0.0

decoder: attention_gru
decoder_conf:
  hidden_size: 512
  dropout_rate: 0.2

specaug: clip_specaug
specaug_conf:
  probability: 0.2
  time_shift: true

model_conf:
  proxy_weight: 0.5
  encoder_proxy_ratio: 20  # an untrained encoder learns slowly from cross-entropy alone
  lsm_weight: 0.1
  final_teacher_forcing: 1.0

batch_size: 80  # (clip, caption) pairs: batch norm needs more than a few clips
captions_per_clip: 5
precision: auto
grad_clip: 0.5
max_epoch: 24
optim: adam
optim_conf:
  lr: 1.0e-3
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.1
  final_lr: 1.0e-4

inference_model: latest.pth  # CIDEr-D on a few dozen clips is too noisy to select an epoch
search_conf:
  beam_size: 8
  repeat_penalty: 10
  consensus_samples: 96
