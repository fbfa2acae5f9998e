#!/usr/bin/env bash
# Builds the C and C++ programs against an installed library, and runs them on each device.
# usage: check.sh PREFIX SELECTOR...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$(cd "$1" && pwd)
shift
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

read -ra flags <<<"-Wall -Wextra -Werror -pedantic $(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs gpu-runtime)"
flags+=("-Wl,-rpath,$prefix/lib")
for program in api options operations shim; do
    cc -std=c99 "$here/$program.c" "${flags[@]}" -pthread -o "$out/$program"
done
cc -std=c11 -shared -fPIC "$here/replaced_malloc.c" "${flags[@]}" -o "$out/replaced_malloc.so"
cc -std=c99 "$here/prints.c" -Wall -Wextra -Werror -o "$out/prints"
c++ -std=c++11 -x c++ "$here/shim.c" "${flags[@]}" -o "$out/shim_cpp"
cmake -S "$here" -B "$out" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$out" >/dev/null

exported=$(nm -D --defined-only -j "$prefix/lib/libgpu_runtime.so.1" && nm -g --defined-only -j "$prefix/lib/libgpu_runtime.a")
if grep -Ev '^gpurt_|^$|:$' <<<"$exported"; then
    echo "the libraries export the symbols above, which do not start with gpurt_" >&2 && exit 1
fi

if output=$("$out/shim" "my domain" 2>&1) || [[ $output != "my domain: GPURT_ERROR_NO_DEVICE: runtime_init"* ]]; then
    echo "runtime_fatal_errmsg did not print and exit: $output" >&2 && exit 1
fi
for device in "$@"; do
    for program in api api_static options operations shim shim_cpp threads; do
        GPU_RUNTIME_DEVICE=$device "$out/$program"
    done
    output=$(timeout 60 env GPU_RUNTIME_DEVICE="$device" LD_PRELOAD="$out/replaced_malloc.so" "$out/prints" || echo "status $?")
    [ "$output" = printed ] || { echo "under a replaced malloc, the program printed: $output" >&2 && exit 1; }
    echo "a replaced malloc: ok"
done
