# PANN + Transformer + RNN-LM, from Table I of the paper.
# docs/method.md lists the differences from its authors' code.
# docs/comparison-systems.md shows how to use their Conformer encoder instead.
extends: pann_transformer.yaml

model_conf:
  proxy_weight: 0

lm: seq_rnn
lm_conf: {unit: 650, nlayers: 2, dropout_rate: 0.5}
phases:
  lm:
    task: lm
    batch_size: 64
    grad_clip: 5
    max_epoch: 25
    patience: 3
    optim: sgd
    optim_conf: {lr: 1.0}
    scheduler: null

search_conf: {beam_size: 10, lm_weight: 0.2, length_exponent: 0}
