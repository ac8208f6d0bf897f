# A frozen Audio Spectrogram Transformer, run once per clip in stage 2.
# Only a projection and the decoder are trained.
extends: whisper.yaml

frontend_conf:
  model: MIT/ast-finetuned-audioset-10-10-0.4593
  pool: 3  # from 10 frames per second to about 3, the CNN10's output rate
