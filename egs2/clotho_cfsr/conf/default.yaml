# The paper's PANN + GRU, trained in bfloat16 if the hardware supports it.
extends: paper/pann_gru.yaml
precision: auto
