"""The Raven layout: selection tables, each for one recording or for a sequence of files."""

import re

from espnet_plugins.corpora.layouts.converted import LabelFileLayout
from espnet_plugins.tables.formats import raven


class RavenLayout(LabelFileLayout):
    """Selection tables such as `harbour.Table.1.selections.txt`."""

    format_name = raven.FORMAT_NAME
    signature = re.compile(rb"begin[\s_-]+time[\s_-]+\(s\)", re.IGNORECASE)
