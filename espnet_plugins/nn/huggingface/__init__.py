"""Loading of Hugging Face models, and the text encoders that are built on them."""
