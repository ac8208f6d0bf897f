# The built-in model, trained on synthetic AudioSet tags.
# local/base.sh generates that corpus and trains with this config.
frontend: null

specaug: tag_noise
specaug_conf:
  relations: data/base_source/base_tags/relations.npz

encoder: tags
encoder_conf:
  output_size: 144
  dropout_rate: 0

decoder: attention_gru
decoder_conf:
  hidden_size: 144
  dropout_rate: 0
  tied: true

model_conf:
  proxy_weight: 0
  lsm_weight: 0
  final_teacher_forcing: 1.0

batch_size: 96  # (clip, caption) pairs
grad_clip: 1.0
max_epoch: 4
optim: adamw
optim_conf:
  lr: 9.0e-3
  weight_decay: 0.08
scheduler: warmup_exponential
scheduler_conf:
  warmup_share: 0.03
  final_lr: 4.0e-4

inference_model: latest.pth  # scores on synthetic tags do not predict scores on real tags
valid_search_conf:
  repeat_penalty: 10
search_conf:
  beam_size: 16
  rarity_bonus: 0.15
  consensus_samples: 128
  scorers:
    stems: {class: stem_penalty, weight: 10}
