"""Locate and install the two CoreNLP jars that SPICE needs."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.java.jvm import start_tool
from espnet_plugins.utils.filesystem import get_cache_directory
from espnet_plugins.utils.hashing import hash_file
from espnet_plugins.utils.locks import lock_directory

DIRECTORY_VARIABLE = "CFSR_CORENLP"
_MAVEN_COORDINATES = "edu.stanford.nlp:stanford-corenlp:3.6.0:jar"
_JARS = {  # file name: (Maven coordinates, SHA-256)
    "stanford-corenlp-3.6.0.jar": (
        _MAVEN_COORDINATES,
        "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742",
    ),
    "stanford-corenlp-3.6.0-models.jar": (
        f"{_MAVEN_COORDINATES}:models",
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
    ),
}


def get_corenlp_jars() -> list[Path]:
    """Return the absolute paths of the jars, whether or not they are installed."""
    directory = Path(os.environ.get(DIRECTORY_VARIABLE) or get_cache_directory() / "corenlp-3.6.0")
    return [directory.absolute() / name for name in _JARS]


def find_corenlp_error() -> str | None:
    """Return a message with the fix if a jar is missing, else None."""
    missing_jars = [jar for jar in get_corenlp_jars() if not jar.is_file()]
    if not missing_jars:
        return None
    # The message is copied into reports, so it includes a path only if the user set that path.
    if os.environ.get(DIRECTORY_VARIABLE):
        return (
            f"{missing_jars[0]} is missing: correct {DIRECTORY_VARIABLE}, "
            "or run `cfsr install-spice`"
        )
    return "CoreNLP 3.6.0 is not installed: run `cfsr install-spice`"


def install_corenlp() -> Path:
    """Download the jars that are missing or corrupt, and return their directory.

    Raises:
        CfsrError: If Maven is missing or fails, or a download has the wrong checksum.
    """
    directory = get_corenlp_jars()[0].parent
    with lock_directory(directory):
        for name, (coordinates, sha256) in _JARS.items():
            jar_path = directory / name
            if not jar_path.is_file() or hash_file(jar_path) != sha256:
                _download_jar(coordinates, sha256, jar_path)
    return directory


def _download_jar(coordinates: str, expected_sha256: str, jar_path: Path) -> None:
    """Download a jar with Maven, which applies the user's mirror and proxy settings."""
    if shutil.which("mvn") is None:
        raise CfsrError(
            "downloading CoreNLP requires Maven (`apt install maven` or `conda install maven`); "
            f"or set {DIRECTORY_VARIABLE} to a directory that contains {' and '.join(_JARS)}"
        )
    with TemporaryDirectory(prefix=".", suffix=".part", dir=jar_path.parent) as download_directory:
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy"]
        command += [f"-Dartifact={coordinates}", f"-DoutputDirectory={download_directory}"]
        with start_tool("Maven", command) as wait_for_output:
            wait_for_output()
        download_path = Path(download_directory, jar_path.name)
        sha256 = hash_file(download_path)
        if sha256 != expected_sha256:
            raise CfsrError(
                f"{coordinates}: wrong checksum (SHA-256 {sha256}, expected {expected_sha256}); "
                "delete the jar from ~/.m2 and try again"
            )
        download_path.replace(jar_path)
