#!/usr/bin/env bash
# Runs each scenario with and without `gpu-runtime run`, on the driver that the machine loads, and compares them.
# usage: scenarios.sh GPU-RUNTIME
set -uo pipefail
command=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
libraries=${LD_LIBRARY_PATH:-}
LIBRARY_PATH=$libraries cc -std=gnu11 -O2 -Wall -Wextra -Werror -pthread "$(dirname "$0")/scenarios.c" \
    -o "$scratch/scenarios" -l:libcuda.so.1 -ldl || exit

# A fixed number of threads makes the report independent of the machine's load.
export GPU_RUNTIME_TRANSFER_THREADS=8

# Checks one scenario against the lines that its report must have.
check() {
    local name=$1 line lines
    timeout 120 "$scratch/scenarios" "$name" >"$scratch/stock" || return
    timeout 120 "$command" run --report -- "$scratch/scenarios" "$name" >"$scratch/ours" 2>"$scratch/report" || return 1
    diff "$scratch/stock" "$scratch/ours" || return 1
    IFS=';' read -ra lines <<<"$2"
    for line in "${lines[@]}"; do
        grep -q "^ *${line%% *} .*${line#* }" "$scratch/report" || { echo "the report lacks: $line" && return 1; }
    done
}

status=0
while read -r name report; do
    : >"$scratch/report"
    check "$name" "$report" </dev/null
    case $? in
        0) echo "$name: ok" ;;
        77) echo "$name: skipped, since it needs another driver or device" ;;
        *) echo "$name: FAILED" && cat "$scratch/report" && status=1 ;;
    esac
done < <("$scratch/scenarios")
exit $status
