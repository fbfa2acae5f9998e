#!/bin/sh
# Makes libgpu_runtime, shared and static, from the libraries that Cargo built. Both xtask and CMake call it.
# usage: libraries.sh CARGO_OUTPUT_FOLDER LIB_FOLDER
set -eu
built=$1
lib=$2
mkdir -p "$lib"
scratch=$(mktemp -d "$lib/.gpu-runtime.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM

strip -o "$scratch/libgpu_runtime.so.1" "$built/libgpu_capi.so"
ln -s libgpu_runtime.so.1 "$scratch/libgpu_runtime.so"

# Rust's archive exports its whole runtime and the drivers' names, which would clash with a program's own.
object=$scratch/gpu_runtime.o
exports=$(nm -D --defined-only -j "$scratch/libgpu_runtime.so.1")
set --
for name in $exports; do
    set -- "$@" "-u$name"
done
ld -r --gc-sections --force-group-allocation "$@" "$built/libgpu_capi.a" -o "$object"
objcopy --wildcard '--keep-global-symbol=gpurt_*' --strip-unneeded -R.llvmbc -R.llvmcmd "$object"
ar rcs "$scratch/libgpu_runtime.a" "$object"

# Rename over the old libraries rather than write into them, since a running program may have them mapped.
mv -f "$scratch"/libgpu_runtime.* "$lib"
