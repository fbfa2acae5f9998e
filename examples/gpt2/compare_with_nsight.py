"""Compares the times of gpt2's kernels in a trace with Nsight Compute's. It prints a Markdown table."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from compare_with_transformers import save_random_model


def traced(command: list[str], scratch: Path) -> list[tuple[str, bool, float, bool]]:
    """Returns each kernel's or call's name, whether it is a call, its microseconds, and if it was slow to enqueue."""
    path = scratch / "trace.json"
    subprocess.run(command, env=os.environ | {"GPU_RUNTIME_TRACE": str(path)}, capture_output=True, check=True)
    slices = [it for it in json.loads(path.read_text()) if it.get("cat") in ("kernel", "library")]
    return [(it["name"], it["cat"] == "library", it["dur"], "enqueue us" in it["args"]) for it in slices]


def profiled(command: list[str], scratch: Path) -> list[tuple[str, float]]:
    """Returns each kernel's name and microseconds. The clocks and the caches are left as the program has them."""
    path = scratch / "profile.csv"
    options = ["--metrics=gpu__time_duration.sum", "--clock-control=none", "--cache-control=none", "--print-units=base"]
    ncu = ["ncu", *options, "--csv", "--print-kernel-base=function", f"--log-file={path}"]
    subprocess.run([*ncu, *command], capture_output=True, check=True)
    rows = csv.DictReader(line for line in path.read_text().splitlines() if line.startswith('"'))
    return [(row["Kernel Name"], float(row["Metric Value"].replace(",", "")) / 1e3) for row in rows]


def compare(command: list[str], scratch: Path) -> None:
    ours = traced(command, scratch)
    theirs = profiled(command, scratch)
    own_kernels = {name for name, is_library, _, _ in ours if not is_library}
    times: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for name, is_library, time, was_slow in ours:
        # A library call stands for all the kernels up to the next one of the program's own.
        count = next(i for i, (it, _) in enumerate(theirs) if it in own_kernels) if is_library else 1
        if not is_library and theirs[0][0] != name:
            raise SystemExit(f"the trace has {name} where Nsight Compute has {theirs[0][0]}")
        # `gpu-runtime trace` gives these a row of their own too.
        times[name + " (slow to enqueue)" * was_slow].append((time, sum(it for _, it in theirs[:count])))
        del theirs[:count]

    print("| Kernel or library call | Count | Median in the trace, µs | In Nsight Compute, µs | Ratio |\n|---|--:|--:|--:|--:|")
    medians = {name: [statistics.median(column) for column in zip(*pairs)] for name, pairs in times.items()}
    for name, (in_trace, in_profile) in sorted(medians.items(), key=lambda it: -it[1][1]):
        print(f"| `{name}` | {len(times[name])} | {in_trace:.1f} | {in_profile:.1f} | {in_trace / in_profile:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the gpt2 executable")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        save_random_model(folder)
        for prompt, tokens in [(1000, 1), (8, 8)]:
            print(f"\nA prompt of {prompt} tokens, and {tokens} more.\n")
            ids = " ".join(str(100 + 7 * index) for index in range(prompt))
            compare([options.program, folder, ids, "--ids", f"--tokens={tokens}", "--device=cuda"], Path(folder))


if __name__ == "__main__":
    main()
