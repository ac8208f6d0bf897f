# shellcheck shell=bash
# Select the Python interpreter that has espnet_plugins installed. CFSR_PYTHON overrides the choice.
if [ -z "${CFSR_PYTHON:-}" ]; then
    if [ -f .python ] && [ -x "$(cat .python)" ]; then
        CFSR_PYTHON=$(cat .python) # written by `cfsr init`
    elif [ -x ../../.venv/bin/cfsr ]; then
        CFSR_PYTHON=${PWD}/../../.venv/bin/python # created by `make install`
    else
        CFSR_PYTHON=python3
    fi
fi
export CFSR_PYTHON

# Memory settings that reduce page faults in CPU training. They change no result.
# glibc serves blocks under 32 MiB from the heap, and keeps up to 128 MiB of freed memory for reuse.
export MALLOC_MMAP_THRESHOLD_=${MALLOC_MMAP_THRESHOLD_:-$((32 * 1024 * 1024))}
export MALLOC_TRIM_THRESHOLD_=${MALLOC_TRIM_THRESHOLD_:-$((128 * 1024 * 1024))}
# torch requests transparent huge pages for large tensors.
export THP_MEM_ALLOC_ENABLE=${THP_MEM_ALLOC_ENABLE:-1}

if ! "${CFSR_PYTHON}" -c "import espnet_plugins" 2>/dev/null; then
    echo "path.sh: ${CFSR_PYTHON} cannot import espnet_plugins; run 'make install' in the checkout, or set CFSR_PYTHON" >&2
    return 1
fi
