"""Extraction of a Zenodo record's archives."""

import py7zr

from espnet_plugins.downloads.zenodo import ZenodoRecord
from espnet_plugins.utils.hashing import hash_file


def test_download_with_archive_placed_by_user_extracts_and_keeps_it(tmp_path):
    archive_path = tmp_path / "clotho_audio_validation.7z"
    with py7zr.SevenZipFile(archive_path, "w") as archive:
        archive.writestr(b"audio", "validation/a.wav")
    record = ZenodoRecord(1, 0, {archive_path.name: hash_file(archive_path, "md5")})
    record.download("unused", tmp_path)
    assert (tmp_path / "validation/a.wav").exists() and archive_path.exists()
