#!/usr/bin/env bash
# Print the path of a Python 3.13 interpreter. Try $PYTHON, PATH and pyenv, then install one from
# conda-forge.
set -euo pipefail

pyenv_versions=${PYENV_ROOT:-${HOME}/.pyenv}/versions
conda_prefix=${XDG_CACHE_HOME:-${HOME}/.cache}/cfsr-python

for python in ${PYTHON:+"${PYTHON}"} python3.13 python3 \
    "${pyenv_versions}"/3.13.*/bin/python3 "${conda_prefix}/bin/python3"; do
    if "${python}" -c 'import ensurepip, lzma, sys; sys.exit(sys.version_info[:2] != (3, 13))' 2>/dev/null; then
        command -v "${python}"
        exit
    fi
done

for installer in micromamba mamba conda; do
    if command -v "${installer}" >/dev/null; then
        "${installer}" create --yes --prefix "${conda_prefix}" --channel conda-forge python=3.13 >&2
        echo "${conda_prefix}/bin/python3"
        exit
    fi
done

echo "Python 3.13 was not found, and ESPnet supports no later version. Install it, or pass its path: make install PYTHON=/path/to/python3.13" >&2
exit 1
