"""The Audacity layout: a label file `harbour.txt` for each recording `harbour.wav`."""

import re

from espnet_plugins.corpora.layouts.converted import LabelFileLayout
from espnet_plugins.tables.formats import audacity


class AudacityLayout(LabelFileLayout):
    """Label files, each named after its recording."""

    format_name = audacity.FORMAT_NAME
    signature = re.compile(rb"\A(\xef\xbb\xbf)?\s*" + audacity.LABEL_LINE_PATTERN.encode())
