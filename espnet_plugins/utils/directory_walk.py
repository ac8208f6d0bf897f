"""Recursive file listing that follows symbolic links."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

# Deleted files, snapshots and metadata. Case matters where the name is also an ordinary word.
_SYSTEM_NAME = re.compile(
    r"""
    (?i:\$recycle\.bin | system\ volume\ information) | RECYCLE[RD] | FOUND\.\d{3}  # Windows
    | (?i:\.trash(es)?) | \.Spotlight-V100 | \.fseventsd | \.TemporaryItems  # macOS
    | \.DocumentRevisions-V100 | \.AppleDouble | __MACOSX
    | \.Trash-\d+ | lost\+found | LOST\.DIR | \.trashed-\d+-.*  # Linux and Android
    | @eaDir | [\#@.][Rr]ecycle | [\#.]snapshots? | @Recently-Snapshot | \.@__thumb  # file servers
    | \.stversions | \.dropbox\.cache | \.git | \.svn | \.ipynb_checkpoints  # older versions
    """,
    re.VERBOSE,
)


def is_system_name(name: str) -> bool:
    """Return whether a file or directory called `name` is a trash, a snapshot or metadata."""
    return _SYSTEM_NAME.fullmatch(name) is not None


def glob_user_files(root: Path, pattern: str) -> Iterator[Path]:
    """Yield the paths of `root.glob(pattern)`, except those in which `is_system_name` matches."""
    for path in root.glob(pattern):
        if not any(map(is_system_name, path.parts[len(root.parts) :])):
            yield path


def walk_files(
    root: Path,
    *,
    include_hidden: bool,
    symlinks_last: bool = False,
    on_error: Callable[[OSError], object] | None = None,
    on_duplicate: Callable[[Path, Path], object] | None = None,
    on_system_path: Callable[[Path], object] | None = None,
) -> Iterator[Path]:
    """Yield the path of every file below `root`, following links to directories.

    Subdirectories are visited in order of name, and the files of a directory in arbitrary order.
    A directory that is reachable by several paths is listed under the first one only, so a cycle
    of links terminates. Entries below `root` that match `is_system_name` are skipped.

    Args:
        root: The directory to list. Each yielded path starts with it.
        include_hidden: Whether to enter subdirectories whose name starts with a dot.
        symlinks_last: Whether to visit links after their sibling directories, so that a directory
            is listed under its own name instead of under the name of a link beside it.
        on_error: Called with the error for each directory that cannot be listed.
        on_duplicate: Called with the path of each directory that is skipped because it has
            already been listed, and the path under which it was listed.
        on_system_path: Called with the path of each entry that `is_system_name` excludes.
    """
    first_paths: dict[Path, Path] = {}
    for directory, subdirectory_names, file_names in root.walk(
        on_error=on_error, follow_symlinks=True
    ):
        first_path = first_paths.setdefault(directory.resolve(), directory)
        if first_path != directory:
            if on_duplicate:
                on_duplicate(directory, first_path)
            subdirectory_names.clear()
            continue
        for names in (subdirectory_names, file_names):
            for name in sorted(filter(is_system_name, names)):
                names.remove(name)
                if on_system_path:
                    on_system_path(directory / name)
        # `Path.walk` descends into the names that remain in this list, in its order.
        subdirectory_names[:] = sorted(
            name for name in subdirectory_names if include_hidden or not name.startswith(".")
        )
        if symlinks_last:
            subdirectory_names.sort(key=lambda name: (directory / name).is_symlink())
        for name in file_names:
            yield directory / name
