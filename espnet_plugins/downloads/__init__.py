"""Downloads of corpora and pretrained weights over HTTP, from Zenodo and from Hugging Face."""
