"""Read sounds.yaml, the lexicon that links AudioSet classes to English words and sentences."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from espnet_plugins.builtin_training.corpus.audioset import AudioSet
from espnet_plugins.text.stemming import generate_inflections
from espnet_plugins.utils.yaml import read_yaml

_LEXICON_PATH = Path(__file__).with_name("sounds.yaml")
# The maximum distance between the two words of a cue such as `man+speak`.
_MAX_CUE_DISTANCE_WORDS = 4


class Lexicon:
    """The contents of sounds.yaml, with class names resolved to indices.

    Attributes:
        sentences: Model-written captions for each class, possibly none.
        general_captions: The classes that each general caption is true of.
        background_probabilities: A tagger's typical output for some classes when they are absent.
    """

    def __init__(self, audioset: AudioSet) -> None:
        sections = read_yaml(_LEXICON_PATH)
        self.background_probabilities = {
            audioset.get_index(name): probability
            for name, probability in sections["background_probabilities"].items()
        }
        self.general_captions = {
            caption: [audioset.get_index(name) for name in names]
            for caption, names in sections["general_captions"].items()
        }
        self.sentences: dict[int, list[str]] = {}
        # Maps each form of a cue's first word to (class index, forms of the second word) pairs.
        self._cues_by_word: dict[str, list[tuple[int, set[str]]]] = defaultdict(list)
        for name, (cues, *sentences) in _expand_class_entries(sections).items():
            class_index = audioset.get_index(name)
            self.sentences[class_index] = sentences
            for cue in cues.split():
                self._add_cue(cue, class_index)

    def find_mentioned_classes(self, caption: str) -> set[int]:
        """Return the indices of the classes that have a cue in the normalized `caption`."""
        words = caption.replace("-", " ").split()
        class_indices = set()
        for position, word in enumerate(words):
            context_start = max(position - _MAX_CUE_DISTANCE_WORDS, 0)
            context = words[context_start : position + _MAX_CUE_DISTANCE_WORDS + 1]
            for class_index, second_word_forms in self._cues_by_word.get(word, ()):
                if not second_word_forms.isdisjoint(context):
                    class_indices.add(class_index)
        return class_indices

    def _add_cue(self, cue: str, class_index: int) -> None:
        """Index `cue` by every inflection of its first word."""
        first_word, _, second_word = cue.partition("+")
        # A one-word cue is its own second word, which is always in its context.
        second_word_forms = set(generate_inflections(second_word or first_word))
        for form in set(generate_inflections(first_word)):
            self._cues_by_word[form].append((class_index, second_word_forms))


def _expand_class_entries(sections: dict[str, Any]) -> dict[str, list[str]]:
    """Return `[cues, sentence, ...]` for each class name, including instruments and genres."""
    entries = dict(sections["sounds"])
    for name, phrase in sections["instruments"].items():
        cue = "+".join(phrase.split()[1:])  # without the article
        entries[name] = [cue, f"someone plays {phrase}", f"{phrase} is being played"]
    for name, phrase in sections["genres"].items():
        cue = f"{phrase.split()[-1]}+music"
        entries[name] = [cue, f"{phrase} music plays", f"{phrase} music is playing"]
    return entries
