# For machines without a GPU: a GRU decoder on the frozen CED-tiny, a more accurate and slower
# tagger than mn04. The other settings are those of efficientat.yaml.
extends: efficientat.yaml

frontend: ced
frontend_conf:
  model: ced_tiny
  output: both
  pool: 8  # one frame per 1.28 s
