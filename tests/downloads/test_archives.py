"""Extraction of valid and invalid 7z archives."""

import os

import py7zr
import pytest

from espnet_plugins import CfsrError
from espnet_plugins.downloads.archives import extract_directory


def write_archive(path, member_name, content):
    with py7zr.SevenZipFile(path, "w") as archive:
        archive.writestr(content, member_name)
    return path


def assert_rejected_without_output(archive_path, expected_message):
    directory = archive_path.parent
    paths_before = sorted(directory.iterdir())
    with pytest.raises(CfsrError, match=f"{archive_path.name}: .*{expected_message}"):
        extract_directory(archive_path, directory / "clips")
    assert sorted(directory.iterdir()) == paths_before


def test_extract_directory_writes_members(tmp_path):
    archive_path = write_archive(tmp_path / "clips.7z", "clips/ a.wav", b"audio")
    extract_directory(archive_path, tmp_path / "clips")
    assert (tmp_path / "clips/ a.wav").read_bytes() == b"audio"


def test_extract_directory_rejects_symbolic_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(os.pardir)
    with py7zr.SevenZipFile("clips.7z", "w") as archive:
        archive.write("link", "clips/link")
    assert_rejected_without_output(tmp_path / "clips.7z", "not a regular file in clips/")


def test_extract_directory_rejects_path_outside_directory(tmp_path):
    archive_path = write_archive(tmp_path / "clips.7z", "clips/../outside.wav", bytes(2000))
    assert_rejected_without_output(archive_path, "not a regular file in clips/")


def test_extract_directory_rejects_truncated_archive(tmp_path):
    archive_path = write_archive(tmp_path / "clips.7z", "clips/a.wav", bytes(2000))
    archive_path.write_bytes(archive_path.read_bytes()[:80])
    assert_rejected_without_output(archive_path, "corrupt")


def test_extract_directory_rejects_archive_over_size_limit(tmp_path, monkeypatch):
    archive_path = write_archive(tmp_path / "clips.7z", "clips/a.wav", bytes(2000))
    monkeypatch.setattr("espnet_plugins.downloads.archives.MAX_ARCHIVE_BYTES", 1000)
    assert_rejected_without_output(archive_path, "over the limit")


def test_extract_directory_checks_size_limit_from_header_alone(tmp_path, monkeypatch):
    declared_bytes = 100 * 2**30
    with py7zr.SevenZipFile(tmp_path / "clips.7z", "w") as archive:
        archive.writestr(b"0", "clips/a.wav")
        streams = archive.header.main_streams
        streams.unpackinfo.folders[0].compressor._unpacksizes = [declared_bytes] * 2
        streams.substreamsinfo.unpacksizes = [declared_bytes]
    monkeypatch.delattr(py7zr.SevenZipFile, "extractall")
    assert_rejected_without_output(tmp_path / "clips.7z", "100 GiB, over the limit of 64 GiB")
