#!/usr/bin/env bash
# Builds the programs that use the library beside a vendor's own runtime, and runs them on each device.
# usage: check.sh PREFIX VENDOR SELECTOR...
# VENDOR is `cuda`, which needs nvcc; `opencl`; or `fake`, which needs the fake driver's folder in LD_LIBRARY_PATH.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$(cd "$1" && pwd)
vendor=$2
shift 2
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

compile=(cc -std=c99 -Wall -Wextra -Werror -pedantic -I"$prefix/include/gpu-runtime" -c)
link=(cc)
switch=USE_CUDA
libraries=(-L"$prefix/lib" -lgpu_runtime -Xlinker -rpath -Xlinker "$prefix/lib")
case $vendor in
    cuda) link=(nvcc) && nvcc -Werror all-warnings -c "$here/vendor_cuda.cu" -o "$out/vendor.o" ;;
    fake) libraries+=(-L"${LD_LIBRARY_PATH%%:*}" -l:libcuda.so.1) ;;
    opencl) libraries+=(-lOpenCL -pthread) && switch=USE_OPENCL ;;
esac
[ "$vendor" = cuda ] || "${compile[@]}" "$here/vendor_$vendor.c" -o "$out/vendor.o"
for program in ordering pointers switches; do
    defines=()
    [ $program != switches ] || defines=(-D$switch)
    "${compile[@]}" "${defines[@]}" "$here/$program.c" -o "$out/$program.o"
    "${link[@]}" "$out/$program.o" "$out/vendor.o" "${libraries[@]}" -o "$out/$program"
done

unset GPU_RUNTIME_DEVICE
"$out/switches"
if [ "$vendor" != opencl ]; then
    # HIP would otherwise be preferred.
    [ "$("$out/pointers" selector)" = cuda:0 ] || { echo "a program that links CUDA got another device" >&2 && exit 1; }
fi
if output=$("$out/switches" domain 2>&1) || [[ $output != domain:*@(cudaErrorInvalidConfiguration|CL_INVALID_BUFFER_SIZE)* ]]; then
    echo "runtime_fatal_errmsg did not exit and name the vendor's code: $output" >&2 && exit 1
fi

for device in "$@"; do
    export GPU_RUNTIME_DEVICE=$device
    for program in ordering pointers; do
        echo -n "$device beside $vendor, " && "$out/$program"
    done
    [[ $device == cuda* ]] || continue
    if output=$("$out/pointers" refused 2>&1) || [[ $output != *pointers.c:*": vendor_bad_launch(): "*cudaErrorInvalid* ]]; then
        echo "call_kernel did not exit and name a refused launch: $output" >&2 && exit 1
    fi
done
