"""Convert stored manifests to the current format. No other pipeline module knows format 1.

Format 1 differs from format 2 in four ways:

- It stored only the settings that differed from its own defaults, exactly as they were written.
  The keys derived from them, which name directories, differ accordingly.
- It hashed audio as decoded by libsndfile, whose samples for lossy files differ from FFmpeg's.
- It recorded neither the source of custom classes nor the revision of a Hugging Face model.
- It could build word vectors with an empty tokenizer.

Manifests of format 2 also pass through this module, so that a setting that was added after they
were written takes its default, and a hash that was added matches the current one.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_plugins.config.merge import ConfPolicy, merge_configs
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import CaptionerSettings, ProxySettings, SearchOptions
from espnet_plugins.config.serialization import (
    ConfigDict,
    parse_settings,
    select_known_keys,
    to_dict,
)
from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.migrations.model_config import (
    FORMAT1_SEARCH_DEFAULTS,
    add_format1_component_defaults,
)
from espnet_plugins.models.registry import FRONTENDS
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact, ArtifactInputs
from espnet_plugins.pipeline.artifacts.dependencies import (
    CODE_KEY,
    REFERENCED_CODE_KEY,
    fill_unrecorded_keys,
    serialize_captioner_settings,
    serialize_proxy_settings,
)
from espnet_plugins.pipeline.artifacts.manifest import Manifest, read_manifest
from espnet_plugins.pipeline.artifacts.unaligned_audio import compute_unaligned_audio_key
from espnet_plugins.proxy.word_vectors import has_degenerate_vectors
from espnet_plugins.training.config import parse_captioner_settings, parse_proxy_settings
from espnet_plugins.utils.filesystem import get_file_state, read_json, write_json
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.progress import track_progress

if TYPE_CHECKING:
    from espnet_plugins.pipeline.corpus import Corpus

_FORMAT1_TRAINER_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "max_epoch": 40,
    "patience": None,
    "accum_grad": 1,
    "grad_clip": 5.0,
    "optim": "adam",
    "optim_conf": {},
    "scheduler": None,
    "keep_nbest_models": 1,
    "model_conf": {},
}
_FORMAT1_CAPTIONER_DEFAULTS = _FORMAT1_TRAINER_DEFAULTS | {
    "frontend": "log_mel",
    "encoder": "cnn10",
    "decoder": "attention_gru",
    "model_conf": {"lsm_weight": 0.1, "final_teacher_forcing": 0.7, "encoder_proxy_ratio": 0},
    "token_type": "word",
    "nbpe": 1000,
    "precision": "auto",
    "batch_size": 32,
    "valid_batch_size": 32,
    "captions_per_clip": 5,
    "valid_search_conf": FORMAT1_SEARCH_DEFAULTS,
}
_FORMAT1_PROXY_DEFAULTS = _FORMAT1_TRAINER_DEFAULTS | {
    "caption_encoder": "lstm",
    "batch_size": 64,
    "captions_per_clip": 3,
}
# These were defaults of the model's constructor, so they did not affect format 1's keys.
_FORMAT1_PROXY_MODEL_DEFAULTS = {"model_conf": {"scale": 10, "include_positive": False}}
_FORMAT1_UNRECORDED_KEYS = (CODE_KEY, "revision")
_FORMAT1_AUDIO_CACHE_FILE = "checked_files.json"


def migrate_dependencies(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    """Return the dependencies of `manifest` in the current format.

    See `Manifest.get_dependencies`, through which all other code calls this function.
    """
    migrate = _MIGRATIONS.get(manifest.name)
    dependencies = migrate(manifest, artifact) if migrate else manifest.stored_dependencies
    if artifact is None:
        return dependencies
    unrecorded_keys = [REFERENCED_CODE_KEY]
    if manifest.stored_format == 1:
        unrecorded_keys += _FORMAT1_UNRECORDED_KEYS
    return fill_unrecorded_keys(dependencies, artifact.dependencies, unrecorded_keys)


def is_deprecated(manifest: Manifest) -> bool:
    """Return whether `manifest` describes data directories that contain libsndfile's hashes."""
    return manifest.stored_format == 1 and manifest.name == names.DATA


def is_format1_data_directory(directory: Path) -> bool:
    """Return whether stage 1 of a format 1 release wrote `directory`."""
    return (directory / _FORMAT1_AUDIO_CACHE_FILE).exists()


def get_format1_changed_defaults(experiment_directory: Path) -> dict[str, Any]:
    """Return the defaults that a format 1 experiment relied on and that have since changed."""
    manifest = read_manifest(experiment_directory, names.CAPTIONER)
    if manifest is None or manifest.stored_format != 1:
        return {}
    if "captions_per_clip" in manifest.stored_dependencies["settings"]:
        return {}
    return {"captions_per_clip": _FORMAT1_CAPTIONER_DEFAULTS["captions_per_clip"]}


def get_word_vector_key_salt(directory: Path) -> dict[str, str]:
    """Return an extra dependency if `directory` contains format 1's degenerate word vectors.

    The extra entry changes the key, so the vectors and all that depends on them are built anew.
    """
    return {"tokeniser": "whole"} if has_degenerate_vectors(directory) else {}


def parse_format1_captioner_settings(raw_config: ConfigDict) -> CaptionerSettings:
    """Return the settings that `raw_config` resolved to under format 1's defaults."""
    known_config = select_known_keys(CaptionerSettings, raw_config)
    config = _add_format1_defaults(known_config, _FORMAT1_CAPTIONER_DEFAULTS)
    return parse_captioner_settings(config)


def _migrate_features(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    return _migrate_frontend(manifest, manifest.stored_dependencies)


def _migrate_proxy_space(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    stored_settings = manifest.stored_dependencies["settings"]
    config = select_known_keys(ProxySettings, stored_settings)
    if manifest.stored_format == 1:
        defaults = _FORMAT1_PROXY_DEFAULTS | _FORMAT1_PROXY_MODEL_DEFAULTS
        config = _add_format1_defaults(config, defaults)
    settings = serialize_proxy_settings(parse_proxy_settings(config))

    stored_encoder_conf = stored_settings.get("caption_encoder_conf") or {}
    if settings["caption_encoder"] == "lstm" and "precision" not in stored_encoder_conf:
        # The LSTM was trained in float32. So is `auto` on most hardware, so accept either.
        expected = artifact.dependencies["settings"]["caption_encoder_conf"] if artifact else {}
        is_auto = expected.get("precision") == "auto"
        settings["caption_encoder_conf"]["precision"] = "auto" if is_auto else "float32"
    return manifest.stored_dependencies | {"settings": settings}


def _migrate_centroids(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    stored = manifest.stored_dependencies
    proxy_space = _get_inputs(artifact).proxy_space
    if proxy_space is None or (proxy_manifest := proxy_space.read_manifest()) is None:
        return stored
    proxy_dependencies = proxy_manifest.stored_dependencies
    earlier_keys = (hash_json(proxy_dependencies), _hash_released_dependencies(proxy_dependencies))
    if stored["proxy space"] not in earlier_keys:
        return stored
    return stored | {"proxy space": proxy_space.key}


def _migrate_captioner(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    stored = manifest.stored_dependencies
    inputs = _get_inputs(artifact)
    if manifest.stored_format == 1:
        settings = parse_format1_captioner_settings(stored["settings"])
    else:
        settings = parse_captioner_settings(stored["settings"])
    audio_keys = {
        split: _migrate_training_audio_key(manifest, key, inputs.corpus, split)
        for split, key in stored["audio"].items()
    }
    return stored | {
        "settings": serialize_captioner_settings(settings),
        "front end": _migrate_frontend(manifest, stored["front end"]),
        "audio": audio_keys,
        "proxy space": _migrate_proxy_key(stored["proxy space"], inputs),
    }


def _migrate_predictions(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    inputs = _get_inputs(artifact)
    dependencies = _migrate_packed_model(manifest, artifact)
    audio_key = _migrate_audio_key(manifest, dependencies["audio"], inputs.corpus, inputs.split)
    return dependencies | {"audio": audio_key}


def _migrate_packed_model(manifest: Manifest, artifact: Artifact | None) -> dict[str, Any]:
    dependencies = dict(manifest.stored_dependencies)
    dependencies.pop("captioner", None)  # redundant with the hash in `weights`
    search_config = FORMAT1_SEARCH_DEFAULTS | dependencies["search_conf"]
    dependencies["search_conf"] = to_dict(parse_settings(SearchOptions, search_config))
    return dependencies


# Other artifacts either have the same dependencies in both formats or are cheap to rebuild.
_MIGRATIONS: dict[str, Callable[[Manifest, Artifact | None], dict[str, Any]]] = {
    names.FEATURES: _migrate_features,
    names.PROXY_SPACE: _migrate_proxy_space,
    names.CENTROIDS: _migrate_centroids,
    names.CAPTIONER: _migrate_captioner,
    names.PREDICTIONS: _migrate_predictions,
    names.PACKED_MODEL: _migrate_packed_model,
}


def _get_inputs(artifact: Artifact | None) -> ArtifactInputs:
    return (artifact.inputs if artifact else None) or ArtifactInputs()


def _hash_released_dependencies(dependencies: ConfigDict) -> str:
    """Return the key that release 0.2.0 computed, which does not cover the referenced code."""
    return hash_json(
        {key: dependencies[key] for key in dependencies.keys() - {REFERENCED_CODE_KEY}}
    )


def _add_format1_defaults(raw_config: ConfigDict, defaults: ConfigDict) -> dict[str, Any]:
    """Return `raw_config` with `defaults` and its components' format 1 defaults filled in."""
    config = merge_configs(defaults, raw_config, on_component_change=ConfPolicy.KEEP)
    config = add_format1_component_defaults(config)
    # Format 1 ignored the arguments of a disabled feature, which are now an error.
    for key in ("specaug", "exclude_weight_decay"):
        if not config.get(key):
            config.pop(key, None)
            config.pop(f"{key}_conf", None)
    return config


def _migrate_frontend(manifest: Manifest, stored: ConfigDict) -> dict[str, Any]:
    """Return `stored` with all defaults of its `frontend_conf` filled in."""
    migrated = dict(stored)
    if manifest.stored_format == 1:
        migrated = add_format1_component_defaults(migrated)
    if migrated["frontend"] is not None:
        frontend = ComponentConfig(migrated["frontend"], migrated["frontend_conf"])
        migrated["frontend_conf"] = FRONTENDS.resolve_defaults(frontend).conf
    return migrated


def _migrate_proxy_key(stored_key: str | None, inputs: ArtifactInputs) -> str | None:
    """Return the current key of `inputs.proxy_space` if `stored_key` is an earlier key of it."""
    proxy_space = inputs.proxy_space
    if proxy_space is None:
        return stored_key
    earlier_keys = (
        proxy_space.directory.name.removeprefix("proxy_"),
        # The directory may have been deleted, so also derive the key from the config.
        _hash_released_dependencies(proxy_space.dependencies),
        _compute_format1_proxy_key(inputs.proxy_raw_config or {}, proxy_space.dependencies),
    )
    return proxy_space.key if stored_key in earlier_keys else stored_key


def _compute_format1_proxy_key(raw_config: ConfigDict, dependencies: ConfigDict) -> str:
    """Return the key that format 1 gave a proxy space with this config and these dependencies."""
    settings = {
        key: value
        for key, value in raw_config.items()
        if key in dependencies["settings"] and value not in ({}, _FORMAT1_PROXY_DEFAULTS.get(key))
    }
    recorded = {key: value for key, value in dependencies.items() if key != CODE_KEY}
    return _hash_released_dependencies(recorded | {"settings": settings})


def _migrate_training_audio_key(
    manifest: Manifest, stored_key: str, corpus: "Corpus | None", split: str
) -> str:
    """Return the current audio key of `split` if `stored_key` is any earlier key of its files.

    This keeps weights that were trained on unaligned audio. Predictions are decoded again instead.
    """
    key = _migrate_audio_key(manifest, stored_key, corpus, split)
    if corpus is None or key == (current_key := corpus.get_audio_key(split)):
        return key
    unaligned_key = compute_unaligned_audio_key(corpus.clips[split], corpus.data_directory)
    return current_key if key == unaligned_key else key


def _migrate_audio_key(
    manifest: Manifest, stored_key: str, corpus: "Corpus | None", split: str | None
) -> str:
    """Return the current audio key of `split` if `stored_key` is format 1's key of its audio."""
    if corpus is None or split is None:
        return stored_key
    current_key = corpus.get_audio_key(split)
    clips = corpus.clips[split]
    if stored_key == current_key or clips[0].feature_size:
        return stored_key
    # A format 2 manifest has format 1's key if it was built from deprecated data directories.
    if manifest.stored_format != 1 and not is_format1_data_directory(corpus.data_directory):
        return stored_key
    is_same_audio = stored_key == _compute_format1_audio_key(clips, corpus.data_directory)
    return current_key if is_same_audio else stored_key


def _compute_format1_audio_key(clips: Sequence[PreparedClip], data_directory: Path) -> str:
    """Return format 1's hash of `clips`, using and updating its cache in `data_directory`."""
    cache_path = data_directory / _FORMAT1_AUDIO_CACHE_FILE
    cache = read_json(cache_path) if cache_path.exists() else {}
    file_states = {clip.path: get_file_state(Path(clip.path)) for clip in clips}
    uncached_paths = [
        path for path, state in file_states.items() if cache.get(path, {}).get("state") != state
    ]
    if uncached_paths:
        for path in track_progress(uncached_paths, "Matching audio to an earlier release's hashes"):
            content_hash = _hash_with_libsndfile(path)
            cache[path] = {"state": file_states[path], "facts": {"content": content_hash}}
        write_json(cache_path, cache)
    return hash_json({clip.id: cache[clip.path]["facts"]["content"] for clip in clips})


def _hash_with_libsndfile(path: str) -> str | None:
    """Return format 1's hash of an audio file, or None if libsndfile cannot decode it."""
    import soundfile

    class SequentialSoundFile(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # seeking changes the decoded samples of an MP3 file

    try:
        with SequentialSoundFile(path) as file:
            samples = file.read(file.frames, "float32", always_2d=True)
            mono = sum(samples.T) / file.channels if file.channels > 1 else samples
            return hashlib.sha256(str(file.samplerate).encode() + mono.tobytes()).hexdigest()[:32]
    except (soundfile.SoundFileError, ValueError, MemoryError):
        return None
