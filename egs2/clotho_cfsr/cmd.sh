# shellcheck shell=bash
# CFSR_LAUNCHER is a prefix for stage 7's training command. It must start one process per GPU.
# On one machine, leave it empty and pass --ngpu N. For several machines, omit --ngpu and set e.g.:
#   CFSR_LAUNCHER="srun --kill-on-bad-exit --nodes 2 --ntasks-per-node 4 --gpus-per-node 4"
#   CFSR_LAUNCHER="torchrun --no-python --nproc-per-node 4 --nnodes 2 --rdzv-backend c10d --rdzv-endpoint HOST:29400"
export CFSR_LAUNCHER=${CFSR_LAUNCHER:-}
