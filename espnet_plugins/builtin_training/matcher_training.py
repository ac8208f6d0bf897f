"""Train the `TagMatcher` on texts with soft AudioSet labels."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from espnet_plugins.builtin_training.corpus.labeled_clips import SourceClips
from espnet_plugins.models.tag_captioner.matcher import TagMatcher, extract_terms
from espnet_plugins.utils.progress import track_progress

_MIN_STEM_COUNT = 4
_MIN_STEM_PAIR_COUNT = 30
_LEXICON_OVERSAMPLING_FACTOR = 8  # the lexicon is the only source for hundreds of classes
_EPOCH_COUNT = 3
_BATCH_SIZE = 512
_PEAK_LEARNING_RATE = 0.015
# Added to each class's frequency. Classes that are rarer than this get about equal weights.
_IDF_FREQUENCY_SMOOTHING = 0.002


def train_matcher(sources: SourceClips) -> TagMatcher:
    """Train a matcher on each caption and description with binary cross-entropy, from seed 0."""
    clips = [*sources.audiocaps, *sources.audiocaps_additions, *sources.wavcaps, *sources.clotho]
    clips += sources.lexicon * _LEXICON_OVERSAMPLING_FACTOR
    texts, labels = zip(
        *(
            (text, clip.labels)
            for clip in clips
            for text in [*clip.captions, clip.description]
            if text
        ),
        strict=True,
    )
    torch.manual_seed(0)
    matcher = TagMatcher(_select_terms(texts))
    term_ids = [matcher.get_term_ids(text) for text in texts]
    targets = torch.from_numpy(np.stack(labels))
    class_frequencies = targets.mean(0, dtype=torch.float32)
    matcher.class_idf = -(class_frequencies + _IDF_FREQUENCY_SMOOTHING).log()
    with torch.no_grad():
        matcher.output_layer.bias.copy_(class_frequencies.logit(eps=1 / len(texts)))

    step_count = _EPOCH_COUNT * math.ceil(len(texts) / _BATCH_SIZE)
    optimizer = torch.optim.AdamW(matcher.parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _PEAK_LEARNING_RATE, total_steps=step_count, cycle_momentum=False
    )
    for _ in track_progress(range(_EPOCH_COUNT), "Training the matcher"):
        for batch in torch.randperm(len(texts)).split(_BATCH_SIZE):
            logits = matcher([term_ids[index] for index in batch.tolist()])
            # The sum keeps the gradients of rare classes above Adam's epsilon.
            loss = F.binary_cross_entropy_with_logits(
                logits, targets[batch].float(), reduction="sum"
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
    return matcher.eval()


def _select_terms(texts: Sequence[str]) -> list[str]:
    """Return the sorted terms that occur in enough of `texts`."""
    counts = Counter(term for text in texts for term in extract_terms(text))
    return sorted(
        term
        for term, count in counts.items()
        if count >= (_MIN_STEM_PAIR_COUNT if " " in term else _MIN_STEM_COUNT)
    )
