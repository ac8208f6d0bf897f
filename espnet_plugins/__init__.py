"""Audio captioning with caption feature space regularization, for ESPnet.

The public names are imported on first use, so importing this package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from espnet_plugins.asr_integration.registration import register
    from espnet_plugins.errors import CfsrError
    from espnet_plugins.index.hits import SearchHit, SearchResult
    from espnet_plugins.index.search import search_index
    from espnet_plugins.index.update import IndexedClip, IndexUpdate, update_index
    from espnet_plugins.inference.audio2text import Audio2Text
    from espnet_plugins.inference.results import Segment
    from espnet_plugins.inference.tagging.audio_tagger import AudioTagger
    from espnet_plugins.inference.tagging.events import SoundEvent
    from espnet_plugins.losses.proxy_constraint import ProxyConstraintLoss
    from espnet_plugins.losses.proxy_space import ProxySpaceLoss
    from espnet_plugins.tables.formats.label_tables import write_labels
    from espnet_plugins.tables.formats.subtitles import Cue, write_subtitles
    from espnet_plugins.text.audioset_classes import Tag

__all__ = [
    "Audio2Text",
    "AudioTagger",
    "CfsrError",
    "Cue",
    "IndexUpdate",
    "IndexedClip",
    "ProxyConstraintLoss",
    "ProxySpaceLoss",
    "SearchHit",
    "SearchResult",
    "Segment",
    "SoundEvent",
    "Tag",
    "register",
    "search_index",
    "update_index",
    "write_labels",
    "write_subtitles",
]

_MODULE_BY_NAME = {
    "Audio2Text": "inference.audio2text",
    "AudioTagger": "inference.tagging.audio_tagger",
    "CfsrError": "errors",
    "Cue": "tables.formats.subtitles",
    "IndexUpdate": "index.update",
    "IndexedClip": "index.update",
    "ProxyConstraintLoss": "losses.proxy_constraint",
    "ProxySpaceLoss": "losses.proxy_space",
    "SearchHit": "index.hits",
    "SearchResult": "index.hits",
    "Segment": "inference.results",
    "SoundEvent": "inference.tagging.events",
    "Tag": "text.audioset_classes",
    "register": "asr_integration.registration",
    "search_index": "index.search",
    "update_index": "index.update",
    "write_labels": "tables.formats.label_tables",
    "write_subtitles": "tables.formats.subtitles",
}


def __getattr__(name: str) -> Any:
    """Import and return the public object called `name`."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_BY_NAME[name]}")
    return getattr(module, name)
