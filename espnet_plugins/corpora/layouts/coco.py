"""The COCO layout: JSON with a list of files, and annotations that refer to them by id."""

import re

from espnet_plugins.corpora.layouts.converted import ManifestLayout
from espnet_plugins.tables.formats import coco


class CocoLayout(ManifestLayout):
    """One COCO-style file, or one per split."""

    format_name = coco.FORMAT_NAME
    table_suffixes = (".json",)
    signature = re.compile(rb'"(images|audios?|audio samples|annotations)"\s*:\s*\[')
