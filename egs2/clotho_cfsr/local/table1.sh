#!/usr/bin/env bash
# Run the paper's Table I: every corpus, system and seed, with and without the regulariser.
# The runs share features and centroids. After an interruption, run the same command to resume.
set -euo pipefail

corpora="clotho_v1 clotho_v2"
pairs=""
seeds="1 2 3"
expdir="exp"
format="markdown"
run_options=()
more_corpora=""
is_dry_run=false

usage="usage: local/table1.sh [options] [--dry_run] [options for run.sh]
  --corpora LIST   corpus names or directories (default: ${corpora})
  --pairs LIST     config names in conf/paper/ (default: the paper's systems for each corpus)
  --seeds LIST     seeds for captioner training (default: ${seeds})
  --expdir DIR     parent directory of the experiments (default: ${expdir})
  --format NAME    table format: markdown, csv or latex (default: ${format})"

while [ $# -gt 0 ]; do
    case $1 in
        -h | --help) echo "${usage}" && exit ;;
        --corpora | --pairs | --seeds | --expdir | --format)
            declare "${1#--}=${2:?$1 requires a value}"
            shift 2
            ;;
        --dry_run | --dry-run) run_options+=("$1") && is_dry_run=true && shift ;;
        # A further training corpus must follow each run's own.
        --corpus) more_corpora+=" --corpus \"${2:?$1 requires a value}\"" && shift 2 ;;
        --corpus=*) more_corpora+=" \"$1\"" && shift ;;
        *) run_options+=("$1") && shift ;;
    esac
done

# shellcheck source=egs2/clotho_cfsr/path.sh
. ./path.sh

corpus_names=()
variants=()
for corpus in ${corpora}; do
    corpus_name=$(basename "${corpus}")
    corpus_names+=("${corpus_name}")
    case ${corpus_name} in
        clotho_v1) comparison_systems="precnn_transformer temporal_attention" ;;
        clotho_v2) comparison_systems="transformer_lm cl4ac" ;;
        *) comparison_systems="" ;;
    esac
    for pair in ${pairs:-pann_gru pann_transformer atcnn_gru atcnn_transformer ${comparison_systems}}; do
        options="--corpus \"${corpus}\"${more_corpora} --config conf/paper/${pair}.yaml"
        variants+=(--variant "${corpus_name}_${pair}_baseline=${options} --proxy_weight 0")
        if [[ ${pair} != pann_* && ${pair} != atcnn_* ]]; then
            options+=" --proxy_weight 0.5" # comparison systems' configs set it to 0
        fi
        variants+=(--variant "${corpus_name}_${pair}_cfsr=${options}")
    done
done

# shellcheck disable=SC2086 # seeds is a space-separated list
local/sweep.sh --tag table1 "${variants[@]}" --seeds ${seeds} --format none --expdir "${expdir}" \
    --proxy_config conf/paper/proxy.yaml --stop_stage 9 --test_sets evaluation \
    ${run_options[@]+"${run_options[@]}"}
if ! ${is_dry_run}; then
    exec "${CFSR_PYTHON}" -m espnet_plugins table1 "${expdir}" --corpora "${corpus_names[@]}" --format "${format}"
fi
