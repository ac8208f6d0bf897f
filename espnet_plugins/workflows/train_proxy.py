"""`cfsr proxy`: train a proxy space on any Kaldi-style `text` file."""

from pathlib import Path

from espnet_plugins.corpora.data_directory import CaptionsByClip, read_kaldi_captions
from espnet_plugins.corpora.splits import select_validation_names
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.nn.devices import select_gpu_count
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.training import require_no_foreign_files
from espnet_plugins.pipeline.config_resolution import read_proxy_settings
from espnet_plugins.pipeline.corpus import find_proxy_data_error
from espnet_plugins.pipeline.logging import log_to_file, log_to_terminal
from espnet_plugins.pipeline.proxy_artifacts import (
    CENTROIDS_DIRECTORY,
    RETRIEVAL_FILE,
    ProxyArtifacts,
    validate_proxy_settings,
)
from espnet_plugins.proxy.centroids import UTTERANCE_CENTROIDS_FILE

_OUTPUT_PATTERNS = (CENTROIDS_DIRECTORY, RETRIEVAL_FILE, "*_captions.scp")


def train_proxy_space(
    training_paths: tuple[Path, Path],
    validation_paths: tuple[Path, Path] | None,
    config_path: Path,
    output_directory: Path,
    ngpu: int | None,
) -> Path:
    """Train a proxy space and write the centroid of every training clip.

    Args:
        training_paths: The `text` file and its table from utterance to clip.
        validation_paths: The same for validation, or None to hold out 10% of the training clips.
        config_path: The proxy config.
        output_directory: The directory for all outputs. Those that are up to date are kept.
        ngpu: The number of GPUs, or None to use one if available.

    Returns:
        The scp file that maps each training utterance to its clip's centroid.

    Raises:
        CfsrError: If an input is invalid, or if an unrelated file would be overwritten.
    """
    settings = read_proxy_settings(config_path)
    require_no_foreign_files(output_directory, names.PROXY_SPACE, _OUTPUT_PATTERNS)
    captions, utt2clip = read_kaldi_captions(*training_paths)
    validation_captions = _get_validation_captions(captions, validation_paths)
    training_captions = {
        clip_id: captions[clip_id] for clip_id in captions if clip_id not in validation_captions
    }
    if data_error := find_proxy_data_error(training_captions, validation_captions):
        raise CfsrError(f"{training_paths[0]}: {data_error}")
    validate_proxy_settings(settings, needs_word_embedding=True)
    artifacts = ProxyArtifacts(
        settings=settings,
        training_captions=training_captions,
        validation_captions=validation_captions,
        dump_directory=output_directory,
        output_directory=output_directory,
        is_shared=False,
        gpu_count=select_gpu_count(ngpu),
    )
    with log_to_terminal(), log_to_file(output_directory / "train.log"):
        artifacts.word_vectors.build_if_stale()
        artifacts.proxy_space.build_if_stale()
        held_out_sets = {"validation": validation_captions}
        artifacts.create_centroid_artifact(captions, utt2clip, held_out_sets).build_if_stale()
    return output_directory / CENTROIDS_DIRECTORY / UTTERANCE_CENTROIDS_FILE


def _get_validation_captions(
    captions: CaptionsByClip, validation_paths: tuple[Path, Path] | None
) -> CaptionsByClip:
    """Read the validation set, or select it from the clips that have several `captions`."""
    if validation_paths is None:
        candidate_ids = [clip_id for clip_id in captions if len(captions[clip_id]) > 1]
        selected_ids = select_validation_names(candidate_ids)
        return {clip_id: captions[clip_id] for clip_id in captions if clip_id in selected_ids}
    text_path, utt2clip_path = validation_paths
    validation_captions, _ = read_kaldi_captions(text_path, utt2clip_path)
    if shared_ids := sorted(captions.keys() & validation_captions.keys()):
        heading = f"{utt2clip_path}: {len(shared_ids)} validation clip(s) are also training clips"
        raise CfsrError(format_list(heading, shared_ids))
    return validation_captions
