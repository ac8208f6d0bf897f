"""Clip ids, and the validation of a corpus's files."""

import re

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support.corpora import prepare_splits, write_noise_corpus

from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.errors import CfsrError


@given(st.sets(st.text("ab _,./\n%é雨-", min_size=1, max_size=60), min_size=1))
def test_clip_ids_are_distinct_and_safe_for_any_names(names):
    clip_ids = {ListedClip(name, None, [], split).id for name in names for split in SPLITS}
    assert len({clip_id.lower() for clip_id in clip_ids}) == len(SPLITS) * len(names)
    assert all(re.fullmatch(r"[a-z]\w{,70}", clip_id, re.ASCII) for clip_id in clip_ids)


def test_prepare_splits_lists_all_invalid_files_in_one_error(tmp_path):
    expected_causes = {
        "missing.wav": "no audio",
        "empty.wav": "cannot be read",
        "short.wav": "truncated",
        "text.wav": "cannot be read",
        "float.wav": "NaN",
        "long.wav": "limit of 600 s",
    }
    write_noise_corpus(tmp_path, dict.fromkeys([*expected_causes, "valid.wav"], 0))
    (tmp_path / "missing.wav").unlink()
    (tmp_path / "empty.wav").write_bytes(b"")
    (tmp_path / "short.wav").write_bytes((tmp_path / "valid.wav").read_bytes()[:500])
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "float.wav", np.full(99, np.nan), 8000, "FLOAT")
    soundfile.write(tmp_path / "long.wav", np.zeros(601_000), 1000)
    with pytest.raises(CfsrError, match=r"6 clip\(s\) cannot be used") as error_info:
        prepare_splits(tmp_path)
    for name, cause in expected_causes.items():
        assert re.search(f"{name}.*{cause}", str(error_info.value))


def test_prepare_splits_raises_on_features_among_audio(tmp_path):
    seeds = {f"{index}.wav": index for index in range(8)} | {"features.npy": None}
    write_noise_corpus(tmp_path, seeds)
    np.save(tmp_path / "features.npy", np.ones((5, 3)))
    message = "features.npy: contains features of size 3, but most clips contain audio"
    with pytest.raises(CfsrError, match=message):
        prepare_splits(tmp_path)
