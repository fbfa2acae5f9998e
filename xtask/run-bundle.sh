#!/usr/bin/env bash
# Runs the bundle on a host with an NVIDIA GPU.
# usage: run.sh [info] [tests] [histogram] [c] [neighbours] [run] [python] [bench] [c_bench] [run_bench] [python_bench] [gpt2] [trace] [soak] [sanitizer]
# All but the last two run by default.
# The benchmarks, gpt2 and trace write to the folder RESULTS. bench passes BENCH_ARGS to gpu-bench, and also measures the pools of
# torch and librmm, and the loaders of safetensors and instanttensor, if Python has them. Its traces need transformers.
# HISTOGRAM_FILE names the file to count; by default it is the CUDA toolkit's libraries, joined.
set -uo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
programs=$scratch/programs
mkdir "$programs" && tar -C "$programs" -xzf "$(dirname "$0")/programs.tar.gz" || exit

# HIP runs on a fixture over CUDA, and NVIDIA's OpenCL is often installed but not registered.
export LD_LIBRARY_PATH=$programs/hip-on-cuda${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:${CUDA_PATH:-/usr/local/cuda}/lib64
export OCL_ICD_FILENAMES=${OCL_ICD_FILENAMES:-libnvidia-opencl.so.1}
gpus=(cuda hip opencl:gpu)

info() {
    "$programs/gpu-runtime" info || return
    for device in "${gpus[@]}"; do
        "$programs/gpu-runtime" check --device "$device" | tee "$scratch/check" && ! grep -q skipped "$scratch/check" || return
    done
    if CUDA_VISIBLE_DEVICES=-1 "$programs/gpu-runtime" check --device gpu; then
        echo "a GPU that CUDA_VISIBLE_DEVICES hides was opened" >&2 && return 1
    fi
    echo "as expected, CUDA_VISIBLE_DEVICES hides the GPU"
}

tests() {
    GPU_RUNTIME_TEST_REQUIRE=${GPU_RUNTIME_TEST_REQUIRE:-host,staged,cuda,hip,opencl,nosvm} "$programs/tests/conformance" --format terse
}

histogram() {
    local file=${HISTOGRAM_FILE:-$scratch/libraries}
    if [ -z "${HISTOGRAM_FILE:-}" ]; then
        find "${CUDA_PATH:-/usr/local/cuda}/lib64/" -type f -name '*.so*' -exec cat {} + >"$file" || return
    fi
    python3 -c '
import sys, numpy
counts = numpy.zeros(256, numpy.int64)
with open(sys.argv[1], "rb") as file:
    while chunk := file.read(1 << 20):
        counts += numpy.bincount(numpy.frombuffer(chunk, numpy.uint8), minlength=256)
print(*counts, sep="\n")' "$file" >"$scratch/expected" || return
    for device in "${gpus[@]}" host; do
        GPU_RUNTIME_DEVICE=$device "$programs/histogram-under-test" --counts "$file" | cmp - "$scratch/expected" || return
        echo "$device agrees with NumPy's count"
    done
}

c() {
    local PATH=$PATH:${CUDA_PATH:-/usr/local/cuda}/bin status=0
    bash "$programs/c-tests/programs/check.sh" "$programs/c" "${gpus[@]}" host || status=1
    bash "$programs/c-tests/beside/check.sh" "$programs/c" cuda cuda hip || status=1
    bash "$programs/c-tests/cpp/check.sh" "$programs/c" "${gpus[@]}" || status=1
    overrun || status=1
    return $status
}

# Builds a CUDA source of the bundle against the C library, as $scratch/program.
nvcc_program() {
    "${CUDA_PATH:-/usr/local/cuda}/bin/nvcc" -O2 "$programs/$1" -I"$programs/c/include/gpu-runtime" \
        -L"$programs/c/lib" -lgpu_runtime -Xlinker -rpath="$programs/c/lib" -o "$scratch/program"
}

overrun() {
    nvcc_program c-tests/beside/overrun.cu || return
    GPU_RUNTIME_POOL=off compute-sanitizer "$scratch/program" >"$scratch/report" 2>&1
    grep 'Invalid __global__ write of size 4' "$scratch/report" || { cat "$scratch/report" && return 1; }
}

c_bench() {
    mkdir -p "${RESULTS:=bench}"
    nvcc_program c_library.cu && GPU_RUNTIME_DEVICE=cuda "$scratch/program" | tee "$RESULTS/c-library.md"
}

neighbours() {
    "$programs/with_cust" && "$programs/with_cudarc" || return
    GPU_RUNTIME_DEVICE=cuda python3 "$programs/dlpack_library.py" "$programs/libdlpack_library.so" || return
    mpirun --allow-run-as-root --oversubscribe -n 2 "$programs/heat_mpi" --size 2000 --device cuda:local-rank
}

run() {
    local PATH=$PATH:${CUDA_PATH:-/usr/local/cuda}/bin command=$programs/gpu-runtime status=0
    bash "$programs/run-tests/scenarios.sh" "$command" || status=1
    bash "$programs/run-tests/frameworks.sh" "$command" || status=1
    # The HIP fixture calls the driver as any other library would, so its cases go through the stand-in.
    for device in cuda hip; do
        GPU_RUNTIME_TEST_REQUIRE=$device "$command" run --report -- "$programs/tests/conformance" --format terse "$device::" || status=1
    done
    return $status
}

run_bench() {
    local PATH=$PATH:${CUDA_PATH:-/usr/local/cuda}/bin
    mkdir -p "${RESULTS:=bench}"
    python3 "$programs/unmodified/compare.py" "$programs/gpu-runtime" | tee "$RESULTS/unmodified.md"
}

install_wheel() {
    [ -d "$scratch/site" ] || python3 -m pip install --quiet --no-index --target "$scratch/site" "$programs"/*.whl || return
    export PYTHONPATH=$scratch/site${PYTHONPATH:+:$PYTHONPATH} PATH=$scratch/site/bin:$PATH
}

python() (
    install_wheel &&
        GPU_RUNTIME_TEST_REQUIRE=host,cuda,hip,opencl python3 -m pytest --quiet "$programs/crates/gpu-python/tests"
)

python_bench() (
    mkdir -p "${RESULTS:=bench}"
    install_wheel && python3 "$programs/python_package.py" | tee "$RESULTS/python.md"
)

gpt2() {
    mkdir -p "${RESULTS:=bench}"
    python3 "$programs/compare_with_transformers.py" "$programs/gpt2" "${gpus[@]}" | tee "$RESULTS/gpt2.md"
}

trace() {
    mkdir -p "${RESULTS:=bench}"
    python3 "$programs/compare_with_nsight.py" "$programs/gpt2" | tee "$RESULTS/trace.md"
}

soak() {
    "$programs/soak" --device cuda --seconds "${SOAK_SECONDS:-120}" &&
        "$programs/soak" --device cuda --seconds "${SOAK_SECONDS:-120}" --expandable
}

# Skips the cases that stall a stream, which would block the sanitizer's own waits, and those that fault on purpose.
# Each module of the suite gets a process, since kernels run many times slower. SANITIZER_FILTER chooses the modules.
sanitizer() {
    local conformance=$programs/tests/conformance module tool
    check() {
        GPU_RUNTIME_TEST_NO_STALLS=1 timeout "${SANITIZER_SECONDS:-600}" \
            compute-sanitizer --tool "$1" --report-api-errors no --target-processes all "$conformance" "cuda::$module::" \
            --skip a_faulting_kernel "${@:2}" >"$scratch/$module.$1.log" 2>&1
    }
    for module in $("$conformance" --list "cuda::${SANITIZER_FILTER:-}" 2>/dev/null | sed -n 's/^cuda::\(.*\)::[^:]*: test$/\1/p' | sort -u); do
        case $module in
            algorithms::billions) ;;
            algorithms::*)
                # Without the pool, each scratch buffer is an allocation whose bounds the sanitizer knows.
                GPU_RUNTIME_POOL=off check memcheck --skip out_of_memory &
                for tool in racecheck synccheck; do
                    GPU_RUNTIME_TEST_SHORT=1 check "$tool" --skip library --skip a_sort_ &
                done
                ;;
            *) check memcheck & ;;
        esac
    done
    wait
    for module in "$scratch"/*.log; do
        if grep -q '^test result: ok' "$module" && grep -Eq 'SUMMARY: 0 (errors|hazards)' "$module"; then
            echo "$(basename "$module" .log): $(grep -o '[0-9]* passed.* ignored' "$module"); no report"
        else
            tail -n 12 "$module" && touch "$scratch/reported"
        fi
    done
    [ ! -e "$scratch/reported" ]
}

bench() {
    local peers=(--histogram "$programs/histogram-under-test") cuda=${CUDA_PATH:-/usr/local/cuda} folder trace
    local build=(c++ -std=c++20 -O2 -shared -fPIC "$programs/pools.cpp" -I"$cuda/include" -L"$cuda/lib64")
    package() { python3 -c "import importlib.util as u; print(u.find_spec('$1').submodule_search_locations[0])" 2>/dev/null; }
    if folder=$(package torch); then
        "${build[@]}" -I"$folder/include" -L"$folder/lib" -Wl,-rpath,"$folder/lib" -lc10 -lc10_cuda -lcudart -o "$scratch/PyTorch.so" || return
        peers+=(--pool "$scratch/PyTorch.so")
        if package transformers >/dev/null && [[ ${BENCH_ARGS:-traces} == *traces* ]]; then
            python3 "$programs/traces.py" "$scratch" || return
            for trace in regrown_cache varying_batches gpt2_training resnet_training; do peers+=(--trace "$scratch/$trace.log"); done
        fi
        if package safetensors >/dev/null; then install_wheel && peers+=(--loaders "$programs/loaders.py"); fi
    fi
    if folder=$(package librmm); then
        local logger=$folder/../rapids_logger
        "${build[@]}" -DRMM -I"$folder/include" -I"$folder/include/rapids" -I"$logger/include" -L"$folder/lib64" -L"$logger/lib64" \
            -Wl,-rpath,"$folder/lib64:$logger/lib64",--no-as-needed -lrmm -lrapids_logger -lcudart -o "$scratch/RMM.so" || return
        peers+=(--pool "$scratch/RMM.so")
    fi
    if [[ ${BENCH_ARGS:-algorithms} == *algorithms* ]]; then
        "$cuda/bin/nvcc" -O3 -arch=native -shared -Xcompiler -fPIC "$programs/cub.cu" -o "$scratch/cub.so" || return
        peers+=(--cub "$scratch/cub.so")
    fi
    mkdir -p "${RESULTS:=bench}"
    # shellcheck disable=SC2086 # the variable holds a list of words
    "$programs/gpu-bench" ${BENCH_ARGS:-} "${peers[@]}" --svg "$RESULTS/bandwidth.svg" | tee "$RESULTS/results.md"
}

[ $# -gt 0 ] || set -- info tests histogram c neighbours run python bench c_bench run_bench python_bench gpt2 trace
failed=()
for step in "$@"; do
    echo "== $step"
    case $step in
        info | tests | histogram | c | neighbours | run | python | bench | c_bench | run_bench | python_bench | gpt2 | trace | soak | sanitizer) "$step" || failed+=("$step") ;;
        *) echo "run.sh: no step '$step'; the top of this file lists them" >&2 && exit 2 ;;
    esac
done
[ ${#failed[@]} -eq 0 ] || { echo "FAILED: ${failed[*]}" >&2 && exit 1; }
