"""Helpers that pass clips to a network alone or in a padded batch."""

from espnet_plugins.nn.padding import make_length_mask, pad_batch, unpad_batch


def pad_with_value(clips, padding_value=1e3):
    """Return a padded batch and its lengths, with padding that corrupts any result that uses it."""
    padded, lengths = pad_batch(clips)
    padded[~make_length_mask(lengths, padded.size(1))] = padding_value
    return padded, lengths


def run_single_clip(module, clip):
    """Return the output of a frontend or encoder for a batch that contains only `clip`."""
    return module(*pad_batch([clip]))[0][0]


def run_batch(module, clips, padding_value=0.0):
    """Return the unpadded output of a frontend or encoder for each of `clips`, run as one batch."""
    outputs, lengths = module(*pad_with_value(clips, padding_value))[:2]
    return unpad_batch(outputs, lengths)
