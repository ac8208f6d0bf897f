"""Audio decoding, validation, resampling and segmentation, and precomputed feature files."""
