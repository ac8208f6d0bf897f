# The temporal attention model, from Table I of the paper.
# docs/method.md lists the differences from its authors' code.
frontend: log_mel
frontend_conf: {fs: 44100, n_fft: 1024, win_length: 1024, hop_length: 512, fmin: 0, fmax: 22050,
                magnitudes: true, decibels: false, peak_normalise: true}

encoder: cnn10
encoder_conf:
  input_norm: false
  time_pool: [10, 5]

decoder: gated_lstm

specaug: clip_specaug
specaug_conf: {probability: 1, time_masks: 4, time_width: 64, frequency_width: 8}
model_conf:
  proxy_weight: 0
  lsm_weight: 0
  final_teacher_forcing: 0.7

batch_size: 64
precision: float32
grad_clip: 1.0
max_epoch: 200
patience: 10
optim: adam
optim_conf: {lr: 1.0e-4}

search_conf: {beam_size: 5, max_length: 21}
