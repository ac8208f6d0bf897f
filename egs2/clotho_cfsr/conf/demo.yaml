# A small CNN and GRU for the synthetic demo.
frontend: log_mel
frontend_conf:
  preset: atcnn
  fs: 16000
  n_fft: 512
  win_length: 512
  hop_length: 320
  n_mels: 32

encoder: cnn10
encoder_conf:
  channels: [8, 16, 32, 128]
  dropout_rate: 0.05

decoder: attention_gru
decoder_conf:
  hidden_size: 128
  dropout_rate: 0.1

model_conf:
  proxy_weight: 0.5
  lsm_weight: 0.1
  final_teacher_forcing: 0.9

batch_size: 40
captions_per_clip: 5
precision: float32
grad_clip: 1.0
max_epoch: 12
optim: adam
optim_conf:
  lr: 3.0e-3
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.05
  final_lr: 5.0e-4
