"""Limits on the size of input. Input that exceeds one is rejected; the manual lists them."""

MAX_CAPTIONING_SECONDS = 24 * 3600
MAX_SECONDS_IN_MEMORY = 3600  # for a file that is loaded at once rather than streamed
MAX_CORPUS_CLIP_SECONDS = 600  # training keeps the activations of an entire clip in memory
MAX_STREAM_BYTES = 16 * 2**30  # of a pipe, which is copied to disk: 24 hours of 48 kHz stereo WAV
MAX_FEATURE_FRAMES = 60_000
MIN_SAMPLE_RATE = 1_000  # Hz
MAX_SAMPLE_RATE = 768_000  # Hz
MAX_CAPTION_WORDS = 200
MAX_CAPTION_CHARACTERS = 2_000
MAX_SWEEP_RUNS = 1_000
MAX_TABLE_BYTES = 512 * 2**20
MAX_ARCHIVE_BYTES = 64 * 2**30  # uncompressed
MAX_PACKED_MODEL_BYTES = 8 * 2**30  # uncompressed
