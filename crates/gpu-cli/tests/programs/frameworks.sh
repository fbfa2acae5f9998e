#!/usr/bin/env bash
# Checks that real programs print the same with and without `gpu-runtime run`.
# It needs an NVIDIA GPU, nvcc, mpirun, and Python with PyTorch, CuPy, JAX and mpi4py.
# usage: frameworks.sh GPU-RUNTIME
set -uo pipefail
command=$1
here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export XLA_PYTHON_CLIENT_PREALLOCATE=false TORCHINDUCTOR_COMPILE_THREADS=1

# These all run at once, so the number of threads is fixed, or the load would leave the copies to the driver.
export GPU_RUNTIME_TRANSFER_THREADS=8

# Each side has caches of its own, so that the compilers run under `run` too.
side() {
    local output=$scratch/$1
    TORCHINDUCTOR_CACHE_DIR=$output.inductor TRITON_CACHE_DIR=$output.triton timeout 300 "${@:2}" >"$output" 2>"$output.log"
}

# usage: compare NAME COMMAND...
compare() {
    local name=$1 stock
    side "$name.stock" "${@:2}" &
    stock=$!
    if side "$name.ours" "$command" run --report -- "${@:2}" && wait $stock &&
        [ -s "$scratch/$name.ours" ] && cmp "$scratch/$name.stock" "$scratch/$name.ours"; then
        printf '%s: the same\n%s\n' "$name" "$(grep -E '  (staged|passed on)' "$scratch/$name.ours.log")"
    else
        printf '%s: FAILED\n%s\n' "$name" "$(tail -n 12 "$scratch/$name".*.log)"
        touch "$scratch/failed"
    fi
}

# usage: random NAME SEED NVCC-FLAGS...
random() {
    nvcc -O2 -arch=native -Werror all-warnings "$here/random.cu" -o "$scratch/$1" "${@:3}" || touch "$scratch/failed"
    compare "$1" "$scratch/$1" "$2"
}

for framework in cudnn compile graphs expandable cupy jax; do
    compare $framework python3 "$here/frameworks.py" $framework &
done
compare mpi mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2 python3 "$here/frameworks.py" mpi &
random random-static 1 &
random random-shared 2 -cudart shared &
random random-per-thread 3 -default-stream per-thread &
wait
[ ! -e "$scratch/failed" ]
