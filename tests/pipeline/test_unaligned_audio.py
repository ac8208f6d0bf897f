"""Captioners of release 0.2.0 that were trained on videos whose audio starts late."""

import hashlib
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from support.experiments import extract_fixture
from support.videos import SAMPLE_RATE_HZ, write_video

from espnet_plugins.audio.loading import inspect_audio
from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.pipeline.artifacts.artifact import ArtifactInputs
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.utils.hashing import hash_json


@pytest.mark.parametrize("span", [None, (0.25, 0.75)])
def test_captioner_trained_on_unaligned_audio_keeps_its_audio_key(span, tmp_path):
    path = write_video(tmp_path / "a.mkv", [(2, 3)], video_seconds=3)
    with av.open(path) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    if span:
        samples = samples[round(span[0] * SAMPLE_RATE_HZ) : round(span[1] * SAMPLE_RATE_HZ)]
    stored_content = hashlib.sha256(b"48000" + samples.tobytes()).hexdigest()[:32]
    content, seconds, _ = inspect_audio(path, 60, span)
    assert content != stored_content
    clip = PreparedClip("a", "a.mkv", str(path), [], [], content, seconds, None, span=span)
    corpus = SimpleNamespace(
        clips={"development": [clip]},
        data_directory=tmp_path,
        get_audio_key=lambda split: hash_json({"a": content}),
    )
    artifact = SimpleNamespace(inputs=ArtifactInputs(corpus=corpus), dependencies={})
    (tmp_path / "recipe").mkdir()
    recipe = extract_fixture("format2", tmp_path / "recipe")
    manifest = read_manifest(recipe / "exp/gru", "captioner")

    def migrate_key(stored_key):
        dependencies = manifest.stored_dependencies | {"audio": {"development": stored_key}}
        stored = replace(manifest, stored_dependencies=dependencies)
        return stored.get_dependencies(artifact)["audio"]["development"]

    assert migrate_key(hash_json({"a": stored_content})) == hash_json({"a": content})
    assert migrate_key("key of other audio") == "key of other audio"
