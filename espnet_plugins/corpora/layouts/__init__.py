"""The built-in corpus layouts."""

from espnet_plugins.config.registry import Registry

# Without --layout, the first layout that recognizes the corpus is used.
LAYOUTS = Registry(
    key="layout",
    base_class="espnet_plugins.corpora.layout:Layout",
    builtin_classes={
        "clotho": "corpora.layouts.clotho:ClothoLayout",
        "kaldi": "corpora.layouts.kaldi:KaldiLayout",
        "audiocaps": "corpora.layouts.audiocaps:AudioCapsLayout",
        "sheet": "corpora.layouts.sheet:SheetLayout",
        "coco": "corpora.layouts.coco:CocoLayout",
        "lhotse": "corpora.layouts.lhotse:LhotseLayout",
        "wavcaps": "corpora.layouts.wavcaps:WavCapsLayout",
        "macs": "corpora.layouts.macs:MacsLayout",
        "raven": "corpora.layouts.raven:RavenLayout",
        "audacity": "corpora.layouts.audacity:AudacityLayout",
    },
)
