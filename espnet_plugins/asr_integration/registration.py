"""Registration of this package's components as choices of ESPnet's ASR task."""

from espnet2.tasks import asr

from espnet_plugins.asr_integration.model import ProxyConstrainedASRModel
from espnet_plugins.models.registry import DECODERS, ENCODERS, FRONTENDS, SPECAUGS


def register() -> None:
    """Add this package's frontends, augmentations, encoders, decoders and `proxy_asr` to `ASRTask`.

    A name that ESPnet already defines, such as `conformer`, keeps ESPnet's class. The function is
    idempotent, and must be called before ESPnet builds its parser or a model.

    Spawned workers do not inherit the registration, so call it at the top level of the main
    module, outside `if __name__ == "__main__"`.
    """
    for espnet_choices, registry in (
        (asr.frontend_choices, FRONTENDS),
        (asr.specaug_choices, SPECAUGS),
        (asr.encoder_choices, ENCODERS),
        (asr.decoder_choices, DECODERS),
    ):
        for name in registry.builtin_classes:
            espnet_choices.classes.setdefault(name, registry.resolve_class(name))
    asr.model_choices.classes.setdefault("proxy_asr", ProxyConstrainedASRModel)
