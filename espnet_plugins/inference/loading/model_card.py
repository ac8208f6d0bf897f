"""Write the model card: a model's training data, and the terms of use that it inherits."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.inference.loading.builtin import read_base_card
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.models.registry import get_pretrained_name

_DATA_HEADING = "## Training data"
_TERMS_HEADING = "## Terms"

# base_card.md repeats some of these lines verbatim, so that a fine-tuned model lists them once.
_CLOTHO_TERMS = (
    "Clotho (K. Drossos, S. Lipping and T. Virtanen): "
    "the captions are for non-commercial use only, with attribution."
)
_AUDIOCAPS_TERMS = "AudioCaps (C. D. Kim, B. Kim, H. Lee and G. Kim): for academic use."
_WAVCAPS_TERMS = "WavCaps (X. Mei and others): for academic use only."
_EFFICIENTAT_TERMS = (
    "EfficientAT (F. Schmid, K. Koutini and G. Widmer), pretrained on AudioSet: MIT licence."
)
_RELEASED_BASE_DATA = (
    "`base` of release 0.2.0: the training captions of AudioCaps v1 and Clotho v2.1, AudioSet's "
    "labels, and sentences written by a language model."
)
# The training data and the terms of a model without a card, by its role in the new model.
_UNKNOWN_INIT_MODEL_ENTRIES = (
    "The unrecorded training data of the model that it was fine-tuned from.",
    "Fine-tuned from a model without a card. The terms of that model and of its training data "
    "also apply.",
)
_UNKNOWN_MEMBER_ENTRIES = (
    "The unrecorded training data of a member of the ensemble.",
    "A member of the ensemble has no card. The terms of that model and of its training data "
    "also apply.",
)

# The description and terms of each value of --corpus that is not a path.
_NAMED_CORPORA = {
    "clotho_v1": ("Clotho v1", _CLOTHO_TERMS),
    "clotho_v2": ("Clotho v2.1", _CLOTHO_TERMS),
    "demo": ("The recipe's synthetic demo corpus", None),
}
_TERMS_BY_LAYOUT = {
    "clotho": _CLOTHO_TERMS,
    "audiocaps": _AUDIOCAPS_TERMS,
    "wavcaps": _WAVCAPS_TERMS,
}
_TERMS_BY_PRETRAINED_NAME = {
    "ced_tiny": "CED (H. Dinkel and others), pretrained on AudioSet: Apache licence 2.0.",
    "mn04": _EFFICIENTAT_TERMS,
    "mn10": _EFFICIENTAT_TERMS,
    "pann": "PANNs CNN10 (Q. Kong and others), pretrained on AudioSet: its authors' terms apply.",
    "atcnn": "AT-CNN10 (X. Xu and others), pretrained on AudioSet: its authors' terms apply.",
}
_PRETRAINED_FRONTENDS = (
    "audioset_tags",
    "ced",
    "cnn10",
    "efficientat",
    "efficientat_tags",
    "pretrained",
)


def build_model_card(
    corpus_layouts: Mapping[str, str | None],
    settings: CaptionerSettings,
    init_model: TrainedModel | None,
) -> str:
    """Return the Markdown card of a newly trained model.

    Cards are shared with the model, so they contain only the last component of a local path.

    Args:
        corpus_layouts: The layout name, or `None`, of each value of `--corpus`.
        settings: The training settings, which name any pretrained weights.
        init_model: The model that was fine-tuned, if any. The entries of its card are copied, so
            terms carry over any number of fine-tuning steps.
    """
    training_data, terms = (
        _get_inherited_entries(init_model, *_UNKNOWN_INIT_MODEL_ENTRIES) if init_model else ([], [])
    )
    for corpus, layout in corpus_layouts.items():
        description, corpus_terms = _describe_corpus(corpus, layout)
        training_data.append(f"{description}.")
        if corpus_terms:
            terms.append(corpus_terms)
    terms += _list_pretrained_terms(settings)
    return _format_card("An audio captioning model", training_data, terms)


def build_ensemble_card(models: Sequence[TrainedModel]) -> str:
    """Return the Markdown card of an ensemble, with the entries of all the cards of `models`."""
    training_data = []
    terms = []
    for model in models:
        model_data, model_terms = _get_inherited_entries(model, *_UNKNOWN_MEMBER_ENTRIES)
        training_data += model_data
        terms += model_terms
    member_count = sum(len(model.list_members()) for model in models)
    subject = f"An ensemble of {member_count} audio captioning models"
    return _format_card(subject, training_data, terms)


def _format_card(subject: str, training_data: Iterable[str], terms: Iterable[str]) -> str:
    sections = [
        "# Model card",
        f"{subject}, trained with CFSR for ESPnet.",
        _DATA_HEADING,
        _format_entries(training_data),
        _TERMS_HEADING,
        _format_entries(terms) or "The model inherits no terms.",
    ]
    return "\n\n".join(sections) + "\n"


def _get_inherited_entries(
    model: TrainedModel, unknown_data: str, unknown_terms: str
) -> tuple[list[str], list[str]]:
    """Return the training data and the terms that a model derived from `model` inherits.

    `unknown_data` and `unknown_terms` are the entries for a `model` without a card.
    """
    if model.card and (training_data := _parse_entries(model.card, _DATA_HEADING)):
        return training_data, _parse_entries(model.card, _TERMS_HEADING)
    training_data = [unknown_data]
    terms = [unknown_terms]
    # Fine-tuning keeps the architecture, so this decoder identifies the descendants of that model.
    if model.config.decoder.name == "grounded_gru":
        training_data.insert(0, _RELEASED_BASE_DATA)
        later_terms = (_WAVCAPS_TERMS, _TERMS_BY_PRETRAINED_NAME["ced_tiny"])
        base_terms = _parse_entries(read_base_card(), _TERMS_HEADING)
        terms = [entry for entry in base_terms if entry not in later_terms] + terms
    return training_data, terms


def _describe_corpus(corpus: str, layout: str | None) -> tuple[str, str | None]:
    """Return the description and the terms of one value of `--corpus`."""
    if corpus in _NAMED_CORPORA:
        return _NAMED_CORPORA[corpus]
    name = _quote_name(Path(corpus).resolve().name)
    terms = f"The corpus {name}: its owner's terms apply."
    # A layout does not identify a corpus, since users also arrange their own data in it.
    if layout in _TERMS_BY_LAYOUT:
        terms += (
            " It has the layout of a published corpus, whose terms apply to any data taken from "
            f"it. {_TERMS_BY_LAYOUT[layout]}"
        )
    return f"The corpus {name}", terms


def _list_pretrained_terms(settings: CaptionerSettings) -> Iterator[str]:
    """Yield the terms of the pretrained weights in the encoder, the frontend and `init_param`."""
    names = [get_pretrained_name(settings.encoder)]
    if settings.frontend and settings.frontend.name in _PRETRAINED_FRONTENDS:
        names.append(settings.frontend.conf.get("model"))
    names += [entry.partition(":")[0] for entry in settings.init_param]
    for name in filter(None, names):
        if name in _TERMS_BY_PRETRAINED_NAME:
            yield _TERMS_BY_PRETRAINED_NAME[name]
            continue
        path = Path(name)
        is_local = path.is_absolute() or path.exists()  # Otherwise it is a Hugging Face id.
        quoted_name = _quote_name(path.name if is_local else name)
        yield f"The pretrained weights {quoted_name}: their authors' terms apply."


def _quote_name(name: str) -> str:
    """Format a user's `name` as a Markdown code span on one line."""
    printable_name = "".join(
        character if character.isprintable() and character != "`" else "_" for character in name
    )
    return f"`{printable_name}`"


def _format_entries(entries: Iterable[str]) -> str:
    """Format the distinct `entries` as a Markdown list."""
    return "\n".join(f"- {entry}" for entry in dict.fromkeys(entries))


def _parse_entries(card: str, heading: str) -> list[str]:
    """Return the list items under `heading` in `card`, each joined into one line."""
    _, _, text_after_heading = card.partition(f"\n{heading}")
    section, _, _ = text_after_heading.partition("\n#")
    _, *items = re.split(r"^[-*] ", section, flags=re.MULTILINE)
    return [" ".join(item.split()) for item in items]
