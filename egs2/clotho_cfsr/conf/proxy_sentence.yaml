# Proxy-space training with a fine-tuned sentence model, concatenated with TF-IDF features of
# the caption's words and phrases.
word_embedding: null
caption_encoder: sentence
caption_encoder_conf:
  model: sentence-transformers/all-MiniLM-L6-v2
  phrase_size: 640

model_conf:
  scale: 25
  include_positive: true

batch_size: 128  # clips
captions_per_clip: 5
max_epoch: 2
optim: adam
optim_conf:
  lr: 5.0e-5
