#!/usr/bin/env bash
# Audio captioning with caption feature space regularisation. See ./run.sh --help.
set -euo pipefail

if [ ! -f path.sh ] || [ ! -f conf/default.yaml ]; then
    echo "run.sh: the working directory must be the recipe directory; run: cd $(dirname "$0")" >&2
    exit 2
fi

# shellcheck source=egs2/clotho_cfsr/path.sh
. ./path.sh
# shellcheck source=egs2/clotho_cfsr/cmd.sh
. ./cmd.sh
# shellcheck source=egs2/clotho_cfsr/db.sh
. ./db.sh

exec "${CFSR_PYTHON}" -m espnet_plugins run "$@"
