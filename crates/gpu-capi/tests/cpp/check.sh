#!/usr/bin/env bash
# Builds the tests of gpu_runtime.hpp against an installed library, and runs them on each device.
# usage: check.sh PREFIX SELECTOR...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$(cd "$1" && pwd)
shift
out=$(mktemp -d)
trap 'wait; rm -rf "$out"' EXIT
# Some cases abort on purpose.
ulimit -c 0

export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
read -ra includes <<<"$(pkg-config --cflags gpu-runtime)"
read -ra libraries <<<"$(pkg-config --libs gpu-runtime)"
flags=(-Wall -Wextra -pedantic -Wshadow -Wconversion -Werror -pthread "${includes[@]}")

# usage: fails_with TEXT COMMAND...
fails_with() {
    local text=$1 output
    shift
    if output=$("$@" 2>&1) || [[ $output != *"$text"* ]]; then
        echo "\`$*\` should have failed with \"$text\", and printed: $output" >&2 && exit 1
    fi
}

# A program that passes prints nothing to stderr, even as it exits.
# usage: passes SELECTOR PROGRAM
passes() {
    echo "$2 on $1"
    if ! GPU_RUNTIME_DEVICE=$1 timeout 120 "$out/$2" 2>"$out/stderr" || [[ -s $out/stderr ]]; then
        echo "$2 failed on $1: $(<"$out/stderr")" >&2 && exit 1
    fi
}

# usage: build COMPILER PROGRAM FLAGS FLAG_OF_THE_OTHER_MODE
build() {
    local mode
    read -ra mode <<<"$3"
    "$1" -std=c++17 "$4" "${flags[@]}" -c "$here/other_mode.cpp" -o "$out/$2.o"
    "$1" "${mode[@]}" "${flags[@]}" "$here/behaviour.cpp" "$out/$2.o" "${libraries[@]}" "-Wl,-rpath,$prefix/lib" \
        -Wl,--wrap=gpurt_map -o "$out/$2"
}

# usage: check_rejected COMPILER
check_rejected() {
    # Precompiling the header makes each case several times faster.
    echo '#include <gpu_runtime.hpp>' >"$out/$1.hpp"
    "$1" -std=c++17 "${includes[@]}" -x c++-header "$out/$1.hpp" -o "$out/$1.hpp.gch"
    local compile=("$1" -std=c++17 "${includes[@]}" -include "$out/$1.hpp" -fsyntax-only "$here/rejected.cpp")
    local number text count=0
    "${compile[@]}" -DCASE=0
    while read -r number text; do
        fails_with "$text" "${compile[@]}" "-DCASE=$number"
        count=$((count + 1))
    done < <(sed -nE 's|^#(el)?if CASE == ([0-9]+) // |\2 |p' "$here/rejected.cpp")
    ((count > 0))
    echo "rejected: $1 refuses all $count cases"
}

compilers=(c++)
if command -v clang++ >/dev/null; then
    compilers+=(clang++)
else
    echo "skipped clang++, which is not on PATH"
fi
for compiler in "${compilers[@]}"; do
    build "$compiler" "$compiler-exceptions" -std=c++20 -DGPURT_NO_EXCEPTIONS &
    build "$compiler" "$compiler-no-exceptions" "-std=c++17 -fno-exceptions" -fexceptions
    check_rejected "$compiler"
    wait $!

    export GPU_RUNTIME_DEVICE=host
    fails_with "GPURT_ERROR_NO_DEVICE" "$out/$compiler-exceptions" unhandled
    fails_with "thrown by a callback" "$out/$compiler-exceptions" callback
    fails_with "gpu-runtime: GPURT_ERROR_NO_DEVICE" "$out/$compiler-no-exceptions" unhandled
    fails_with "gpu-runtime: GPURT_ERROR_NO_DEVICE" "$out/$compiler-no-exceptions" untaken
    fails_with "gpu-runtime: GPURT_ERROR_OUT_OF_MEMORY" "$out/$compiler-no-exceptions" allocator
    for device in "$@"; do
        passes "$device" "$compiler-exceptions"
        passes "$device" "$compiler-no-exceptions"
    done
done

cuda_devices=()
for device in "$@"; do
    if [[ $device == cuda || $device == cuda:* ]]; then cuda_devices+=("$device"); fi
done
if ((${#cuda_devices[@]} == 0)); then
    echo "skipped kernels.cu, because no selector is cuda"
elif ! command -v nvcc >/dev/null; then
    echo "skipped kernels.cu, because nvcc is not on PATH"
else
    nvcc=(nvcc -std=c++17 -arch=native -Werror all-warnings "${includes[@]}" "$here/kernels.cu")
    link=("${libraries[@]}" -Xlinker "-rpath=$prefix/lib")
    "${nvcc[@]}" "${link[@]}" -o "$out/kernels-exceptions" &
    "${nvcc[@]}" "${link[@]}" -DGPURT_NO_EXCEPTIONS -o "$out/kernels-no-exceptions"
    fails_with "calling a __device__ function" "${nvcc[@]}" -DINDEX_ON_HOST -c -o "$out/rejected.o"
    wait $!
    for device in "${cuda_devices[@]}"; do
        passes "$device" kernels-exceptions
        passes "$device" kernels-no-exceptions
    done
fi
