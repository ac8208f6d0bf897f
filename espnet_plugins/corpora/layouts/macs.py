"""The MACS layout: `MACS.yaml`, with the audio anywhere below its directory."""

import re

from espnet_plugins.corpora.layouts.converted import ManifestLayout
from espnet_plugins.tables.formats import macs


class MacsLayout(ManifestLayout):
    """One YAML file in the format of MACS, or one per split."""

    format_name = macs.FORMAT_NAME
    table_suffixes = macs.YAML_SUFFIXES
    signature = re.compile(rb"""\bsentence["']?\s*:""")
