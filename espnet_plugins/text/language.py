"""Detection of reference captions that are not in English."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from espnet_plugins.text.scripts import is_mostly_other_script

_ENGLISH_FUNCTION_WORD = re.compile(r"\b(?:the|and|are|with|while|then|from|followed)\b")
_MAX_SAMPLED_CAPTIONS = 200
# The identifier has over 100 languages, so even a short English phrase can score only 0.03.
_MIN_ENGLISH_PROBABILITY = 0.02


def is_other_language(references: Iterable[Sequence[str]]) -> bool:
    """Return whether the reference captions of all clips, taken together, are not in English."""
    captions = sorted({caption.lower() for caption in chain.from_iterable(references)})
    if is_mostly_other_script([captions]):
        return True
    # Loading the identifier takes over a second, which a typical English corpus thus avoids.
    english_count = sum(bool(_ENGLISH_FUNCTION_WORD.search(caption)) for caption in captions)
    if 3 * english_count > len(captions):
        return False
    sample = captions[:: 1 + len(captions) // _MAX_SAMPLED_CAPTIONS]
    probabilities = dict(_load_identifier().rank("\n".join(sample)))
    return probabilities["en"] < _MIN_ENGLISH_PROBABILITY


@cache
def _load_identifier() -> Any:
    """Load py3langid's bundled model, which returns a probability for each language."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
