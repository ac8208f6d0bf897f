"""Audio file decoders: FFmpeg, and libsndfile for the formats that FFmpeg does not support."""
