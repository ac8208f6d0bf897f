"""The corpus of a run: where its sources are, and the clips in its data directories."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from espnet_plugins.corpora.data_directory import (
    SKIPPED_FILE,
    CaptionsByClip,
    PreparedClip,
    get_captions_by_id,
    read_prepared_clips,
    read_skipped_names,
    write_data_directory,
)
from espnet_plugins.corpora.identity import match_audio
from espnet_plugins.corpora.layouts import LAYOUTS
from espnet_plugins.corpora.loading import read_corpus
from espnet_plugins.corpora.preparation import ASSIGNMENT_KEY, CorpusPreparer
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN, VALID
from espnet_plugins.corpora.validation import find_shared_audio
from espnet_plugins.downloads.resources import Resource, locate_corpus
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.inference.loading.training_audio import (
    TRAINING_AUDIO_FILE,
    TrainingAudio,
    build_training_audio,
    find_training_audio,
    read_training_audio,
)
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.artifacts.migration import is_format1_data_directory
from espnet_plugins.pipeline.artifacts.training import has_weights
from espnet_plugins.pipeline.experiments.saved_run import SavedRun
from espnet_plugins.pipeline.options import CLOTHO_CORPUS_NAMES, DEMO_CORPUS_NAME, RunOptions
from espnet_plugins.utils.filesystem import write_text
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.locks import lock_directory

_AUDIO_CACHE_FILE = "inspected_clips.json"
_SHARED_AUDIO_FILE = "shared_audio.txt"
_MAX_LOGGED_SHARED_CLIPS = 10

logger = logging.getLogger(__name__)


class Corpus:
    """All `--corpus` options of a run, combined into three splits.

    The splits also depend on the experiment. They never hold out the training audio of its initial
    model, and an experiment that a release up to 0.2.0 trained keeps that release's assignment.

    Attributes:
        data_directory: `<datadir>/<corpus name>`, with a Kaldi-style directory for each split.
        demo_directory: Where stage 1 writes the demo corpus.
        resources: The location of each corpus, in the order of the options.

    Raises:
        CfsrError: If a corpus does not exist, is given twice or is inside `data_directory`.
    """

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self.data_directory = options.datadir / options.corpus_name
        self.demo_directory = options.datadir / "demo_source" / "corpus"
        self.resources = [self._locate_resource(name) for name in options.corpora]
        self._paths = [resource.path.resolve() for resource in self.resources]
        for path in self._paths:
            if self._paths.count(path) > 1:
                raise CfsrError(f"--corpus: {path} is given twice")
            if path.is_relative_to(self.data_directory.resolve()):
                raise CfsrError(
                    f"--corpus: {path} is inside the data directory {self.data_directory}, "
                    "which stage 1 overwrites; pass another --datadir"
                )

    @cached_property
    def data_artifact(self) -> Artifact:
        """The data directories, which stage 1 builds. All `resources` must be available."""
        inherited_audio = self._inherited_audio
        preparer = CorpusPreparer(
            self._paths,
            self._options.layout,
            self._options.skip_missing,
            inherited_audio=inherited_audio.inherited_clips if inherited_audio else (),
            use_legacy_splits=inherited_audio is None,
        )
        location = str(self.data_directory.resolve())
        return Artifact(
            stage=1,
            name=names.DATA,
            directory=self.data_directory,
            dependencies=preparer.get_dependencies() | {"location": location},
            build=lambda: self._write_data_directories(preparer),
        )

    @cached_property
    def clips(self) -> dict[str, list[PreparedClip]]:
        """The clips of each split. Raises `CfsrError` unless stage 1 is up to date.

        Until the experiment has weights, this also stores its record of training audio, so that
        the record matches the clips that this run trains on.
        """
        for resource in self.resources:
            resource.require_available()
        artifact = self.data_artifact
        manifest = artifact.read_manifest()
        if manifest is None:
            artifact.require_up_to_date()
        elif artifact.find_changes(manifest).keys() == {ASSIGNMENT_KEY}:
            artifact.build_if_stale()  # Stage 1 last ran for an experiment with other splits.
        with lock_directory(self.data_directory, f".{artifact.name}.lock"):
            artifact.require_up_to_date()
            clips = {split: read_prepared_clips(self.data_directory / split) for split in SPLITS}
        self._report_inherited_audio(clips[VALID] + clips[TEST])
        if not has_weights(self._options.experiment_directory):
            self._write_training_audio(clips[TRAIN])
        return clips

    def get_captions(self, split: str) -> CaptionsByClip:
        """Return the normalized captions of `split` by clip ID."""
        return get_captions_by_id(self.clips[split])

    def get_audio_key(self, split: str) -> str:
        """Return a hash of the IDs and the audio of the clips in `split`."""
        return hash_json({clip.id: clip.content for clip in self.clips[split]})

    def count_skipped_clips(self, split: str) -> int:
        """Return how many clips of `split` were excluded by `--skip_missing`."""
        return len(read_skipped_names(self.data_directory / split))

    def detect_layouts(self) -> dict[str, str | None]:
        """Map each `--corpus` value to the name of its built-in layout, or to None if custom."""
        layout_names = {LAYOUTS.resolve_class(name): name for name in LAYOUTS.builtin_classes}
        layouts = {}
        for index, (name, path) in enumerate(zip(self._options.corpora, self._paths, strict=True)):
            # As in stage 1, --layout applies to a further corpus only if it recognizes it.
            layout = self._options.layout
            if layout and index > 0 and not LAYOUTS.resolve_class(layout)(path).recognises():
                layout = None
            layouts[name] = layout_names.get(type(read_corpus(path, layout).layout))
        return layouts

    @cached_property
    def _inherited_audio(self) -> TrainingAudio | None:
        """A record with the experiment's `inherited_clips`, or None for a legacy experiment."""
        directory = self._options.experiment_directory
        stored_record = read_training_audio(directory)  # Raises if the file is not a record.
        if has_weights(directory):
            return stored_record
        settings = SavedRun.read(directory).captioner.settings
        paths = [Path(entry.split(":")[0]) for entry in settings.get("init_param", ())]
        if init_model := settings.get("init_model"):
            paths.append(load_model(init_model).source)
        return build_training_audio([], map(find_training_audio, paths))

    def _write_training_audio(self, clips: Sequence[PreparedClip]) -> None:
        assert self._inherited_audio is not None  # An experiment without weights is not legacy.
        record = build_training_audio((clip.identity for clip in clips), [self._inherited_audio])
        path = self._options.experiment_directory / TRAINING_AUDIO_FILE
        write_text(path, record.serialize().decode())

    def _report_inherited_audio(self, held_out_clips: Sequence[PreparedClip]) -> None:
        """Warn if the corpus's own splits hold out training audio of the initial model."""
        if self._inherited_audio is None:
            return
        identities = [clip.identity for clip in held_out_clips]
        if matches := match_audio(identities, self._inherited_audio.inherited_clips):
            heading = (
                f"Warning: the initial model was trained on {len(matches)} held-out clip(s), "
                "which `cfsr evaluate` excludes from its scores"
            )
            clip_names = [held_out_clips[index].name for index in matches]
            logger.warning("%s", format_list(heading, clip_names[:_MAX_LOGGED_SHARED_CLIPS]))

    def _locate_resource(self, name: str) -> Resource:
        if name in CLOTHO_CORPUS_NAMES:
            return locate_corpus(name)
        if name == DEMO_CORPUS_NAME:
            return Resource(self.demo_directory)
        if not Path(name).exists():
            known_names = ", ".join([*CLOTHO_CORPUS_NAMES, DEMO_CORPUS_NAME])
            raise CfsrError(
                f"--corpus {name}: expected an existing directory or table, or one of {known_names}"
            )
        return Resource(Path(name))

    def _write_data_directories(self, preparer: CorpusPreparer) -> Iterator[Path]:
        self._require_no_foreign_splits()
        splits = preparer.prepare_splits(self.data_directory / _AUDIO_CACHE_FILE, self._options.nj)
        clips_by_split = {split: prepared.clips for split, prepared in splits.items()}
        self._report_shared_audio(find_shared_audio(clips_by_split))
        for split, (clips, skipped_names) in splits.items():
            directory = self.data_directory / split
            write_data_directory(directory, clips, skipped_names)
            message = f"{split}: {len(clips)} clips"
            if skipped_names:
                message += (
                    f"; {len(skipped_names)} skipped because their audio is missing "
                    f"(see {directory / SKIPPED_FILE})"
                )
            logger.info("%s", message)
            yield from (path for path in directory.iterdir() if path.is_file())

    def _require_no_foreign_splits(self) -> None:
        """Raise `CfsrError` if a split's directory exists but stage 1 did not write it."""
        has_audio_cache = (self.data_directory / _AUDIO_CACHE_FILE).exists()
        if has_audio_cache or is_format1_data_directory(self.data_directory):
            return
        for split in SPLITS:
            if (self.data_directory / split).exists():
                raise CfsrError(
                    f"{self.data_directory / split} exists but {self.data_directory} has no "
                    f"{_AUDIO_CACHE_FILE}; it will not be overwritten. Pass another --datadir"
                )

    def _report_shared_audio(self, descriptions: Sequence[str]) -> None:
        """Write the list of recordings that occur in two splits, and warn if there are any."""
        path = self.data_directory / _SHARED_AUDIO_FILE
        write_text(path, "".join(f"{line}\n" for line in descriptions))
        if descriptions:
            heading = f"Warning: {len(descriptions)} recording(s) occur in two splits (see {path})"
            logger.warning("%s", format_list(heading, descriptions[:_MAX_LOGGED_SHARED_CLIPS]))


def find_proxy_data_error(training: CaptionsByClip, validation: CaptionsByClip) -> str | None:
    """Return why a proxy space cannot be trained on these captions, or None if it can.

    A clip with a single caption has no positive pair in Eq. 4 of the paper.
    """
    for name, captions_by_clip in (("training", training), ("validation", validation)):
        if sum(len(captions) > 1 for captions in captions_by_clip.values()) < 2:
            return f"the proxy space needs two {name} clips with two or more captions each"
    return None
