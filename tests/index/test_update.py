"""What an index reuses, and how it names clips, as an archive changes."""

import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from support.archives import write_archive, write_clip
from support.tone_model import ToneCaptioner, write_long_recording

from espnet_plugins import CfsrError, search_index, update_index
from espnet_plugins.index import catalog, file_hashes
from espnet_plugins.index.database import INDEX_FORMAT
from espnet_plugins.inference.caption_inputs import collect_inputs

NAMES = ["birds/a.wav", "birds/night/b.wav", "c.wav", "town/a.wav"]


@pytest.fixture(scope="module")
def model():
    return ToneCaptioner()


@pytest.fixture
def update(model, tmp_path, monkeypatch):
    """A function that updates `index.db`, and returns the captions by name and the model's work."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(file_hashes, "_TIMESTAMP_RESOLUTION_NS", 0)  # New files are cached too.

    def run(*paths, index="index.db", error_count=0, **options):
        model.input_durations.clear()
        result = update_index(index, paths, model, **options)
        assert len(result.errors) == error_count, result.errors
        captions = {clip.file_name: clip.captions[0].caption for clip in result.clips}
        assert len(captions) == len(result.clips)
        return captions, len(model.input_durations)

    return run


@pytest.fixture
def captions(update):
    """The captions of the directory `archive`, which is in `index.db`."""
    expected = write_archive(Path("archive"), NAMES)
    assert update("archive") == (expected, len(NAMES))
    return expected


def find_paths(index="index.db"):
    """Return the path of every clip that a search can find, by name."""
    hits = search_index(index, "motor bell bird", top=100).hits
    paths = {hit.file_name: hit.path and os.path.relpath(hit.path) for hit in hits}
    assert len(paths) == len(hits)
    return paths


def test_update_with_added_files_captions_only_those(update, captions):
    captions |= write_archive(Path("archive"), [f"new/{n}.wav" for n in range(10)], 100)
    assert update("archive") == (captions, 10)


def test_update_of_unchanged_or_renamed_directory_reads_no_file(update, captions, monkeypatch):
    monkeypatch.delattr(file_hashes, "hash_file")
    assert update("archive") == (captions, 0)
    Path("archive").rename("sounds")
    assert update("sounds") == (captions, 0)


def test_update_with_same_size_and_mtime_detects_new_content(update, captions):
    path = Path("archive/c.wav")
    old_stat = path.stat()
    caption = write_clip(path, seed=99)
    os.utime(path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    assert caption != captions["c.wav"]
    assert path.stat().st_size == old_stat.st_size
    assert find_paths()["c.wav"] is None
    assert update("archive") == (captions | {"c.wav": caption}, 1)


def test_update_after_moving_file_reuses_result_and_drops_old_name(update, captions):
    Path("archive/c.wav").rename("archive/town/d.wav")
    assert update("archive/town") == (
        {"town/a.wav": captions["town/a.wav"], "town/d.wav": captions["c.wav"]},
        0,
    )
    assert find_paths().keys() == {*NAMES, "town/d.wav"} - {"c.wav"}


def test_update_captions_copies_once_and_reports_each_corrupt_copy(update, model):
    for name in ("a.wav", "b.wav"):
        caption = write_clip(Path("archive", name), seed=0)
        Path("archive", f"bad_{name}").write_text("not audio")
    assert update("archive", error_count=2) == ({"a.wav": caption, "b.wav": caption}, 1)
    errors = update_index("index.db", "archive", model).errors
    assert [error.partition(":")[0] for error in errors] == [
        "archive/bad_a.wav",
        "archive/bad_b.wav",
    ]
    assert find_paths().keys() == {"a.wav", "b.wav"}


@pytest.mark.parametrize("path", ["archive/birds", "archive/town/../birds", "link/birds"])
def test_update_of_subdirectory_keeps_names(update, captions, path):
    Path("link").symlink_to("archive")
    assert update(path) == ({name: captions[name] for name in NAMES[:2]}, 0)
    assert update(f"{path}/night/b.wav") == ({NAMES[1]: captions[NAMES[1]]}, 0)
    assert find_paths().keys() == set(NAMES)


def test_update_of_parent_after_subdirectories_renames_without_captioning(update):
    captions = write_archive(Path("archive"), NAMES)
    assert update("archive/birds")[0].keys() == {"a.wav", "night/b.wav"}
    assert update("archive/c.wav")[0].keys() == {"c.wav"}
    assert update("archive") == (captions, 1)
    assert find_paths() == {name: f"archive/{name}" for name in NAMES}


def test_update_of_single_file_does_not_rename_directories_beside_it(update, captions):
    write_clip(Path("single.wav"), seed=50)
    assert update("single.wav", "archive")[0].keys() == {"single.wav", *NAMES}


def test_update_of_linked_subdirectory_gives_one_hit_for_each_file(update):
    write_archive(Path("drive"), ["x.wav"])
    update("drive")
    Path("archive").mkdir()
    Path("archive/linked").symlink_to("../drive")
    assert update("archive")[0].keys() == {"linked/x.wav"}
    assert len(find_paths()) == 1


@pytest.mark.parametrize("inputs", [["one", "two"], ["one/a.wav", "two/a.wav", "two/c.wav"]])
def test_first_update_names_clips_as_run_without_index(update, inputs):
    write_archive(Path(), ["one/a.wav", "one/b.wav", "two/a.wav", "two/c.wav"])
    expected_names = [name for name, _ in collect_inputs(list(map(Path, inputs))).clips]
    assert list(update(*inputs)[0]) == expected_names


def test_update_of_second_directory_with_equal_names_keeps_both(update):
    captions = write_archive(Path(), ["one/a.wav", "two/a.wav"])
    assert update("one") == ({"a.wav": captions["one/a.wav"]}, 1)
    assert update("two") == ({"two/a.wav": captions["two/a.wav"]}, 1)
    assert update("one") == ({"a.wav": captions["one/a.wav"]}, 0)
    assert find_paths() == {"a.wav": "one/a.wav", "two/a.wav": "two/a.wav"}


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_archive_transferred_with_its_index_is_found_at_once(update, transfer):
    captions = write_archive(Path("archive"), NAMES)
    update("archive", index="archive/index.db")
    transfer("archive", "disk/sounds")
    index = "disk/sounds/index.db"
    assert find_paths(index) == {name: f"disk/sounds/{name}" for name in NAMES}
    assert update("disk/sounds/town", index=index) == ({NAMES[3]: captions[NAMES[3]]}, 0)


def test_index_moved_out_of_its_archive_keeps_paths(update):
    write_archive(Path("archive"), NAMES)
    update("archive", index="archive/index.db")
    Path("archive/index.db").rename("index.db")
    assert find_paths() == {name: f"archive/{name}" for name in NAMES}


@pytest.mark.parametrize("subdirectory", ["", "town"])
def test_archive_moved_without_its_index_keeps_names(update, captions, subdirectory):
    shutil.copytree("archive", "disk/sounds")
    shutil.rmtree("archive")
    assert find_paths() == dict.fromkeys(NAMES)
    expected = {name: text for name, text in captions.items() if name.startswith(subdirectory)}
    assert update(Path("disk/sounds", subdirectory)) == (expected, 0)
    assert find_paths() == {name: f"disk/sounds/{name}" for name in NAMES}


def test_other_drive_with_equal_names_and_sizes_is_not_taken_for_absent_one(update, captions):
    Path("archive").rename("unmounted")
    write_archive(Path("other"), NAMES, first_seed=10)
    assert update("other")[0].keys() == {f"other/{name}" for name in NAMES}
    assert len(find_paths()) == 2 * len(NAMES)


def test_deleted_files_leave_search_and_return_without_captioning(update, captions, model):
    Path("archive/birds").rename("trash")
    assert update_index("index.db", "archive", model).removed_names == NAMES[:2]
    assert find_paths().keys() == set(NAMES[2:])
    Path("trash").rename("archive/birds")
    assert update("archive") == (captions, 0)


def test_empty_mount_point_as_input_removes_nothing(update, captions):
    Path("archive").rename("unmounted")
    Path("archive").mkdir()
    assert update("archive", error_count=1) == ({}, 0)
    assert find_paths() == dict.fromkeys(NAMES)


def test_unmounted_drive_inside_archive_stays_searchable(update, monkeypatch):
    write_archive(Path("archive"), NAMES)
    find_mount_point = catalog.find_mount_point
    with monkeypatch.context() as patch:
        patch.setattr(
            catalog,
            "find_mount_point",
            lambda path: path.resolve() if path.name == "town" else find_mount_point(path),
        )
        update("archive")
    Path("archive/town/a.wav").unlink()
    update("archive")
    assert find_paths()["town/a.wav"] is None


def test_files_behind_broken_link_stay_searchable(update, captions):
    write_archive(Path("drive"), ["x.wav"], first_seed=10)
    Path("archive/linked").symlink_to("../drive")
    update("archive")
    Path("drive").rename("unmounted")
    assert update("archive") == (captions, 0)
    assert find_paths()["linked/x.wav"] is None


def test_unreadable_file_is_reported_and_stays_searchable(update, captions, monkeypatch, model):
    def deny_access(path):
        raise PermissionError(13, "Permission denied")

    os.utime("archive/c.wav", (0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(file_hashes, "hash_file", deny_access)
        errors = update_index("index.db", ["archive", "absent.wav"], model).errors
    assert errors == [
        "archive/c.wav: cannot be read (Permission denied)",
        "absent.wav: no such file",
    ]
    assert find_paths().keys() == set(NAMES)


def test_file_modified_during_job_is_not_stored_under_old_content(update, model, monkeypatch):
    path = Path("archive/a.wav")
    caption = write_clip(path, seed=0)
    listen = model.listen

    def modify_and_listen(*args, **kwargs):
        write_clip(path, seed=1)
        os.utime(path, (0, 0))
        return listen(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(model, "listen", modify_and_listen)
        assert update("archive", error_count=1)[0] == {}
    write_clip(path, seed=0)
    assert update("archive") == ({"a.wav": caption}, 1)


def test_names_that_are_not_utf8_or_look_like_sql_are_stored(update):
    directory = os.fsdecode(b"d\xe9p\xf4t")
    names = [os.fsdecode(b"caf\xe9.wav"), "caf%E9.wav", "x'); DROP TABLE clips;--.wav"]
    write_archive(Path(directory, "sub"), names)
    index = f"{directory}/a?b#%41.db"
    update(f"{directory}/sub", index=index)
    captions, captioned_count = update(directory, index=index)
    assert (len(captions), captioned_count) == (3, 0)
    assert "sub/caf%E9.wav" in captions
    assert set(find_paths(index).values()) == {f"{directory}/sub/{name}" for name in names}


def test_kaldi_utterances_are_indexed_with_times_of_their_recording(update):
    recording_path = write_long_recording(Path("day.wav").absolute())
    Path("data").mkdir()
    Path("data/wav.scp").write_text(f"day {recording_path}\n")
    Path("data/segments").write_text("bell day 0 4\nbird day 82 87\n")
    assert update("data") == ({"bell": "a bell rings", "bird": "a bird sings"}, 2)
    hit = search_index("index.db", "a bird sings").hits[0]
    assert (hit.file_name, hit.start, hit.end, hit.path) == ("bird", 82, 87, recording_path)
    Path("data/segments").write_text("bell day 10 14\n")
    assert update("data") == ({"bell": "a motor hums"}, 1)
    assert find_paths() == {"bell": "day.wav"}


def test_kaldi_utterance_with_absent_audio_stays_searchable(update):
    write_archive(Path("data"), ["a.wav", "b.wav"])
    Path("data/wav.scp").write_text("a a.wav\nb b.wav\n")
    update("data")
    Path("data/b.wav").unlink()
    update("data", error_count=1)
    assert find_paths() == {"a": "data/a.wav", "b": None}


def test_update_keeps_results_of_each_option_and_track_apart(update, captions):
    assert update("archive", segments=True)[1] == len(NAMES)
    assert update("archive", track=1)[1] == len(NAMES)
    assert update("archive", segments=True)[1] == 0
    assert update("archive") == (captions, 0)
    assert find_paths().keys() == set(NAMES)


def write_database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: path.write_text("file_name,caption\n" * 100), "not an index"),
        (lambda path: path.write_text("x"), "not an index"),
        (lambda path: write_database(path, "CREATE TABLE clips (name)"), "not an index"),
        (
            lambda path: write_database(
                shutil.copy("index.db", path), f"PRAGMA user_version = {INDEX_FORMAT + 1}"
            ),
            "needs a newer release",
        ),
        (lambda path: path.write_bytes(Path("index.db").read_bytes()[:9000]), "malformed"),
    ],
)
def test_file_that_is_not_a_supported_index_is_never_modified(
    update, captions, write_file, message
):
    path = Path("other.db")
    write_file(path)
    content = path.read_bytes()
    with pytest.raises(CfsrError, match=rf"other\.db: .*{message}"):
        update("archive", index=path)
    with pytest.raises(CfsrError, match=rf"other\.db: .*{message}"):
        search_index(path, "a bell")
    assert path.read_bytes() == content


def test_full_disk_is_reported_and_same_update_resumes(update, model, monkeypatch):
    captions = write_archive(Path("archive"), [f"{n:02}.wav" for n in range(30)])

    class FullDiskConnection(sqlite3.Connection):
        def execute(self, *args):
            if model.input_durations and not self.in_transaction:
                super().execute("PRAGMA max_page_count = 1")  # raised to the file's current size
            return super().execute(*args)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=FullDiskConnection))
        with pytest.raises(CfsrError, match=r"index\.db: .*full; check the free space"):
            update("archive")
    stored_count = len(find_paths())
    assert 0 < stored_count < len(captions)
    assert update("archive") == (captions, len(captions) - stored_count)
