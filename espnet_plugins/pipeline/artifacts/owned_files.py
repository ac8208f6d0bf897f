"""Identify the files that cfsr wrote, which are the only ones that it may delete or replace.

A file is owned if a manifest in its directory lists it, or if it has the fixed name of an output of
that manifest's artifact. The manifests of earlier releases list only some of their outputs.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import MANIFEST_SUFFIX, read_manifest
from espnet_plugins.report.provenance import PROVENANCE_FILE
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE, SCORE_FILES, is_written_by_scorer
from espnet_plugins.utils.filesystem import read_json

_OUTPUT_NAMES = {
    names.PREDICTIONS: (PREDICTIONS_FILE,),
    names.SCORES: ("references.csv", PROVENANCE_FILE, *SCORE_FILES),
    names.PACKED_MODEL: ("model.zip", "inference.json"),
    names.REPORT: ("report.html",),
}
_EPOCH_FILE = re.compile(r"([1-9]\d*)epoch\.pth")
_SELECTED_WEIGHTS_FILE = re.compile(
    r"latest\.pth|(train|valid)\.\w+\.(best|ave(_\d+best)?(\.till\d+epoch)?)\.pth"
)


def list_owned_files(directory: Path, artifact_name: str) -> list[Path]:
    """Return the existing outputs of an artifact in `directory`, followed by its manifest."""
    manifest = read_manifest(directory, artifact_name)
    if manifest is None:
        return []
    file_names = {*_OUTPUT_NAMES.get(artifact_name, ()), *(manifest.file_hashes or ())}
    paths = [directory / name for name in sorted(file_names) if (directory / name).exists()]
    return [*paths, directory / f"{artifact_name}{MANIFEST_SUFFIX}"]


def list_foreign_outputs(directory: Path, artifact_name: str) -> list[Path]:
    """Return the files in `directory` that a first build of the artifact would overwrite.

    Score files that `cfsr score` wrote are not foreign, because stage 9 adds to them.
    """
    if read_manifest(directory, artifact_name) is not None:
        return []
    paths = [directory / name for name in _OUTPUT_NAMES.get(artifact_name, ())]
    return [
        path
        for path in paths
        if path.exists(follow_symlinks=False)
        and not (path.name in SCORE_FILES and is_written_by_scorer(path))
    ]


def require_absent(paths: Iterable[Path]) -> None:
    """Raise `CfsrError` if one of `paths`, which cfsr would write but does not own, exists."""
    for path in paths:
        if path.exists(follow_symlinks=False):
            raise CfsrError(
                f"{path} was not created by this run and will not be overwritten. "
                "Move it, or choose another directory with --tag or --output."
            )


def get_last_epoch(directory: Path) -> int:
    """Return the last epoch that the trainer saved in `directory`, or 0 if there is none."""
    if match := _EPOCH_FILE.fullmatch((directory / "latest.pth").resolve().name):
        return int(match[1])
    history_path = directory / "history.json"  # the link may have been deleted or dereferenced
    return len(read_json(history_path)) if history_path.exists() else 0


def find_epoch_files(directory: Path) -> dict[int, Path]:
    """Return each `<N>epoch.pth` by N. Those after `get_last_epoch` are not the trainer's."""
    matches = ((_EPOCH_FILE.fullmatch(path.name), path) for path in directory.glob("*epoch.pth"))
    return {int(match[1]): path for match, path in matches if match}


def list_trained_epoch_files(directory: Path) -> list[Path]:
    """Return the weights of single epochs that the trainer saved in `directory`."""
    last_epoch = get_last_epoch(directory)
    epoch_files = sorted(find_epoch_files(directory).items())
    return [path for epoch, path in epoch_files if epoch <= last_epoch]


def list_selected_weight_files(directory: Path) -> list[Path]:
    """Return the trainer's links to the latest and the best epochs, and its averages."""
    paths = sorted(directory.glob("*.pth"))
    return [path for path in paths if _SELECTED_WEIGHTS_FILE.fullmatch(path.name)]
