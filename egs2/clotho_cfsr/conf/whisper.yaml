# Whisper's frozen encoder, run once per clip in stage 2.
# Only a projection and the decoder are trained.
extends: precomputed.yaml

frontend: pretrained
frontend_conf:
  model: openai/whisper-tiny
  pool: 16  # from 50 frames per second to about 3, the CNN10's output rate

max_epoch: 25
scheduler_conf:
  warmup_share: 0.2
  final_lr: 5.0e-7
