"""Recursive file listing through symbolic links."""

import pytest

from espnet_plugins.utils.directory_walk import walk_files


@pytest.fixture
def root(tmp_path):
    for name in ("top.wav", ".hidden.wav", "real/a.wav", ".cache/b.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def list_relative_paths(root, **options):
    return sorted(str(path.relative_to(root)) for path in walk_files(root, **options))


def test_walk_files_enters_hidden_directories_only_if_requested(root):
    expected = [".hidden.wav", "real/a.wav", "top.wav"]
    assert list_relative_paths(root, include_hidden=False) == expected
    assert list_relative_paths(root, include_hidden=True) == [".cache/b.wav", *expected]


@pytest.mark.parametrize(
    ("symlinks_last", "listed", "skipped"), [(False, "link", "real"), (True, "real", "link")]
)
def test_walk_files_lists_a_linked_directory_once(symlinks_last, listed, skipped, root):
    (root / "link").symlink_to("real")
    (root / "loop").symlink_to(root)
    duplicates = {}
    paths = list_relative_paths(
        root, include_hidden=False, symlinks_last=symlinks_last, on_duplicate=duplicates.setdefault
    )
    assert paths == [".hidden.wav", f"{listed}/a.wav", "top.wav"]
    assert duplicates == {root / skipped: root / listed, root / "loop": root}


def test_walk_files_reports_a_directory_that_cannot_be_listed(tmp_path):
    errors = []
    assert not list(walk_files(tmp_path / "missing", include_hidden=True, on_error=errors.append))
    assert [type(error) for error in errors] == [FileNotFoundError]
