#!/usr/bin/env bash
# Run the recipe for a grid of settings and seeds, and compare them. See local/sweep.sh --help.
set -euo pipefail

# shellcheck source=egs2/clotho_cfsr/path.sh
. ./path.sh
# shellcheck source=egs2/clotho_cfsr/cmd.sh
. ./cmd.sh
# shellcheck source=egs2/clotho_cfsr/db.sh
. ./db.sh

exec "${CFSR_PYTHON}" -m espnet_plugins sweep "$@"
