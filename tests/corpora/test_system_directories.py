"""Corpora on a drive that has a trash directory."""

import pytest

from espnet_plugins.corpora.loading import read_corpus


@pytest.mark.parametrize("directory_name", ["$RECYCLE.BIN", "#recycle", "@eaDir", "__MACOSX"])
def test_read_corpus_ignores_audio_and_tables_in_system_directory(directory_name, tmp_path):
    for name in ("tables", "audio", directory_name):
        (tmp_path / name).mkdir()
    (tmp_path / "tables/clips.csv").write_text("file_name,caption\na.wav,a dog\nb.wav,a cat\n")
    (tmp_path / directory_name / "deleted.csv").write_text("file_name,caption\nb.wav,rain\n")
    (tmp_path / "audio/a.wav").touch()
    (tmp_path / directory_name / "b.wav").touch()
    paths = {clip.name: clip.path for clip in read_corpus(tmp_path, None).clips}
    assert paths == {"a.wav": tmp_path / "audio/a.wav", "b.wav": None}
