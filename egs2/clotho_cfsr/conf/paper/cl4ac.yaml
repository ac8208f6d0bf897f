# CL4AC, from Table I of the paper. Requires the `word2vec` extra.
# docs/method.md lists the differences from its authors' code.
encoder: cnn10
encoder_conf:
  pretrained: pann
  head: [512, 128]

decoder: cached_transformer
decoder_conf:
  hidden_size: 128
  dropout_rate: 0.2

specaug: clip_specaug
specaug_conf: {probability: 1, time_width: 64, frequency_width: 8}
model_conf:
  proxy_weight: 0
  lsm_weight: 0
  final_teacher_forcing: 1.0
losses:
  match: {weight: 1}

phases:
  embeddings: {task: word2vec, max_epoch: 1000}

batch_size: 16
precision: float32
grad_clip: 2.0
max_epoch: 30
optim: adam
optim_conf: {lr: 5.0e-4, weight_decay: 1.0e-6}
scheduler: warmup_step
scheduler_conf: {warmup_epochs: 5, step_epochs: 10, gamma: 0.1}

valid_search_conf: &search {beam_size: 2, max_length: 35, length_exponent: 0}
search_conf: *search
