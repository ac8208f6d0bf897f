# The fine-tuned PreCNN Transformer, from Table I of the paper.
# docs/method.md lists the differences from its authors' code.
frontend: log_mel
frontend_conf: {fs: 44100, n_fft: 1024, win_length: 1024, hop_length: 512, fmin: 0, fmax: 22050,
                magnitudes: true, decibels: true}

encoder: cnn10
encoder_conf:
  head: [512, 192]

decoder: cached_transformer
decoder_conf:
  hidden_size: 192
  dropout_rate: 0.2

specaug: clip_specaug
model_conf:
  proxy_weight: 0
  final_teacher_forcing: 1.0

phases:
  tagger:
    task: keywords
    max_epoch: 60
    specaug: null
    optim_conf: {lr: 1.0e-3, amsgrad: true}
    inference_model: latest.pth
  frozen:
    freeze_param: [encoder.input_norm, encoder.convs, encoder.norms]
    optim_conf: {lr: 3.0e-4, weight_decay: 1.0e-6}

batch_size: 16
precision: float32
grad_clip: 2.5
max_epoch: 30
optim: adam
optim_conf: {lr: 1.0e-4, weight_decay: 1.0e-6}
scheduler: exponentiallr
scheduler_conf: {gamma: 0.98}

valid_search_conf: &search {beam_size: 3, max_length: 30, length_exponent: 0}
search_conf: *search
