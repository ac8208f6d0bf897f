#!/usr/bin/env bash
# Train the built-in model from public captions and AudioSet labels. No audio is needed.
# After an interruption, run the same command to resume.
set -euo pipefail

# shellcheck source=egs2/clotho_cfsr/path.sh
. ./path.sh
# shellcheck source=egs2/clotho_cfsr/db.sh
. ./db.sh

tables=${DOWNLOADS}/base
expdir="exp"
tag="base"
run_options=()

usage="usage: local/base.sh [options] [options for run.sh]
  --tables DIR     directory of the source tables; missing ones are downloaded (default: ${tables})
  --expdir DIR     parent directory of the experiment (default: ${expdir})
  --tag NAME       experiment name; the output is <expdir>/<tag>/base.zip (default: ${tag})"

while [ $# -gt 0 ]; do
    case $1 in
        -h | --help) echo "${usage}" && exit ;;
        --tables | --expdir | --tag)
            declare "${1#--}=${2:?$1 requires a value}"
            shift 2
            ;;
        *) run_options+=("$1") && shift ;;
    esac
done

"${CFSR_PYTHON}" -m espnet_plugins base corpus "${tables}" data/base_source
./run.sh --corpus data/base_source/base_tags --config conf/base.yaml \
    --proxy_config conf/proxy_base.yaml --expdir "${expdir}" --tag "${tag}" --stop_stage 7 \
    ${run_options[@]+"${run_options[@]}"}
exec "${CFSR_PYTHON}" -m espnet_plugins base pack "${expdir}/${tag}" data/base_source/base_tags
