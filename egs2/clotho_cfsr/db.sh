# shellcheck shell=bash
# Paths of local copies of corpora and pretrained weights. If a variable is empty, the data is
# downloaded. Environment variables override this file.

# Directories that contain clotho_captions_<split>.csv and <split>/. They are never modified.
export CLOTHO_V2=${CLOTHO_V2:-}
export CLOTHO_V1=${CLOTHO_V1:-}

# The files Cnn10_mAP=0.380.pth and cnn10_unbalanced.pth.
export PANN_WEIGHTS=${PANN_WEIGHTS:-}
export ATCNN_WEIGHTS=${ATCNN_WEIGHTS:-}

# The files mn04_as_mAP_432.pt and mn10_as_mAP_471.pt.
export MN04_WEIGHTS=${MN04_WEIGHTS:-}
export MN10_WEIGHTS=${MN10_WEIGHTS:-}

# A directory with a copy of the Hugging Face repository mispeech/ced-tiny.
export CED_TINY_WEIGHTS=${CED_TINY_WEIGHTS:-}

# A directory that contains bert-base-uncased.
export BERT=${BERT:-}

# The download directory and the Zenodo server. conf/downloads.yaml lists the files.
export DOWNLOADS=${DOWNLOADS:-downloads}
export ZENODO_URL=${ZENODO_URL:-https://zenodo.org}
