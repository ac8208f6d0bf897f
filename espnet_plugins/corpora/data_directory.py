"""The Kaldi data directories that stage 1 writes.

Each caption is a Kaldi utterance, and its clip is that utterance's speaker.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.audio.loading import Span
from espnet_plugins.corpora.identity import AudioIdentity
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.captions import write_captions
from espnet_plugins.tables.kaldi import read_kaldi_table, write_kaldi_table
from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.utils.filesystem import atomic_path, read_json, write_json

REFERENCES_FILE = "references.csv"
CLIPS_FILE = "clips.json"
SKIPPED_FILE = "skipped.json"
_AUDIO_DIRECTORY = "audio"

type CaptionsByClip = Mapping[str, Sequence[str]]  # normalized captions by clip id


@dataclass(frozen=True)
class PreparedClip:
    """A clip that stage 1 has validated. The field names are the keys of `clips.json`.

    Attributes:
        id: The clip's key in Kaldi tables and file names.
        name: The clip's name in predictions and reports.
        path: The absolute path of its audio or precomputed features.
        references: The captions as written in the corpus.
        captions: The normalized captions.
        content: A hash of the samples or of the precomputed features.
        seconds: The duration, or `None` for precomputed features.
        feature_size: The size of a precomputed feature frame, or `None` for audio.
        is_silent: Whether the audio is silent.
        span: The start and end in seconds, or `None` for the entire file.
        fingerprint: The acoustic fingerprint, or `None` if the clip has none.
        file_hash: A hash of the entire audio file. Releases up to 0.2.0 stored none.
    """

    id: str
    name: str
    path: str
    references: list[str]
    captions: list[str]
    content: str
    seconds: float | None
    feature_size: int | None
    is_silent: bool = False
    span: Span | None = None
    fingerprint: str | None = None
    file_hash: str | None = None

    @property
    def identity(self) -> AudioIdentity:
        """The hashes that identify the clip's audio."""
        return AudioIdentity(self.content, self.fingerprint, self.file_hash, self.span)


def build_utterance_ids(clip_id: str, captions: Sequence[str]) -> list[str]:
    """Return the utterance id of each caption: `<clip_id>-1`, `<clip_id>-2` and so on."""
    return [f"{clip_id}-{index + 1}" for index in range(len(captions))]


def get_captions_by_id(clips: Iterable[PreparedClip]) -> CaptionsByClip:
    """Return the normalized captions, sorted by id so that row order cannot affect a result."""
    return dict(sorted((clip.id, clip.captions) for clip in clips))


def write_data_directory(
    directory: Path, clips: Sequence[PreparedClip], skipped_names: Sequence[str] = ()
) -> None:
    """Write the data directory of one split, replacing only the files that it wrote before.

    `skipped_names` are the names of the split's clips whose audio is missing.
    """
    with atomic_path(directory, _list_optional_files(directory)) as temporary_path:
        (temporary_path / _AUDIO_DIRECTORY).mkdir(parents=True)
        for clip in clips:
            (temporary_path / _get_link_path(clip)).symlink_to(clip.path)
        for file_name, values in _build_kaldi_tables(directory.absolute(), clips).items():
            write_kaldi_table(temporary_path / file_name, values)
        if skipped_names:
            write_json(temporary_path / SKIPPED_FILE, skipped_names)
        references = {clip.name: clip.references for clip in clips}
        write_captions(temporary_path / REFERENCES_FILE, references)
        write_json(temporary_path / CLIPS_FILE, [vars(clip) for clip in clips])


def read_prepared_clips(directory: Path) -> list[PreparedClip]:
    """Read the clips of a data directory, in corpus order."""
    clips = []
    for fields in read_json(directory / CLIPS_FILE):
        if fields.get("span"):
            fields["span"] = tuple(fields["span"])
        clips.append(PreparedClip(**fields))
    return clips


def read_skipped_names(directory: Path) -> list[str]:
    """Read the names of the clips that were skipped because their audio is missing."""
    path = directory / SKIPPED_FILE
    return read_json(path) if path.exists() else []


def read_kaldi_captions(
    text_path: Path, utt2clip_path: Path
) -> tuple[CaptionsByClip, dict[str, str]]:
    """Read a Kaldi `text` table and group its captions by clip.

    Returns:
        The normalized captions by clip id, and the clip id of each utterance in `text_path`.

    Raises:
        CfsrError: An utterance is missing from `utt2clip_path`, or its caption has no words.
    """
    texts = read_kaldi_table(text_path)
    utt2clip = read_kaldi_table(utt2clip_path)
    if missing_ids := sorted(texts.keys() - utt2clip.keys()):
        heading = f"{utt2clip_path}: no clip for these utterances of {text_path}"
        raise CfsrError(format_list(heading, missing_ids))
    captions_by_clip = defaultdict(list)
    for utterance_id, text in sorted(texts.items()):
        caption = normalize_caption(text)
        if not caption:
            raise CfsrError(f"{text_path}: {utterance_id!r} has no words, got {text!r}")
        captions_by_clip[utt2clip[utterance_id]].append(caption)
    used_utt2clip = {utterance_id: utt2clip[utterance_id] for utterance_id in texts}
    return dict(sorted(captions_by_clip.items())), used_utt2clip


def _list_optional_files(directory: Path) -> list[str]:
    """Return the relative path of each file in `directory` that only some corpora have."""
    # Kaldi's tools add a `feats.scp` to a directory of audio.
    scp_name = "wav.scp" if (directory / "wav.scp").exists() else "feats.scp"
    link_paths = (path for path in directory.glob(f"{_AUDIO_DIRECTORY}/*") if path.is_symlink())
    link_names = [f"{_AUDIO_DIRECTORY}/{path.name}" for path in link_paths]
    return [scp_name, "segments", SKIPPED_FILE, *link_names]


def _get_link_path(clip: PreparedClip) -> Path:
    """Return the path of the link to the clip's file, relative to the data directory.

    ESPnet's scripts pass `wav.scp` entries to a shell, so the table lists links with safe names
    instead of the user's own file names.
    """
    safe_suffix = re.sub(r"[^.\w]", "", Path(clip.path).suffix)
    return Path(_AUDIO_DIRECTORY, clip.id + safe_suffix)


def _build_kaldi_tables(
    directory: Path, clips: Sequence[PreparedClip]
) -> dict[str, dict[str, object]]:
    """Return the entries of each Kaldi table of `directory`, by file name."""
    has_segments = any(clip.span for clip in clips)
    scp_name = "feats.scp" if clips[0].feature_size else "wav.scp"
    tables: dict[str, dict[str, object]] = {scp_name: {}, "text": {}, "utt2spk": {}, "spk2utt": {}}
    if has_segments:
        tables["segments"] = {}
    for clip in clips:
        link_path = directory / _get_link_path(clip)
        utterance_ids = build_utterance_ids(clip.id, clip.captions)
        tables["spk2utt"][clip.id] = " ".join(sorted(utterance_ids))  # as utt2spk is sorted
        for utterance_id, caption in zip(utterance_ids, clip.captions, strict=True):
            tables["text"][utterance_id] = caption
            tables["utt2spk"][utterance_id] = clip.id
            # With a `segments` table, `wav.scp` is keyed by recording instead of by utterance.
            if has_segments:
                start, end = clip.span or (0, clip.seconds)
                tables["segments"][utterance_id] = f"{clip.id} {start:.6f} {end:.6f}"
                tables[scp_name][clip.id] = link_path
            else:
                tables[scp_name][utterance_id] = link_path
    return tables
