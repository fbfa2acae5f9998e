"""Times unmodified programs with and without `gpu-runtime run`, and prints tables in Markdown.

Each program runs as a pair of processes, which take turns at the same work. The first and the last turn are not timed:
they check that both processes get the same bytes.
"""

import argparse
import contextlib
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
KIB = 1 << 10
MIB = 1 << 20
LONGEST_TURN_SECONDS = 40


@dataclass(frozen=True)
class Row:
    work: str
    size: int
    turns: int
    # Seconds before each turn, in which the other process's threads come to rest.
    pause: float = 0.001


# The seconds without and with `run`, for each turn of each row.
Samples = dict[Row, list[tuple[float, float]]]


@dataclass(frozen=True)
class Table:
    title: str
    program: str
    rows: list[Row]
    # A process keeps its own luck with memory placement, so several pairs make a small difference more certain.
    pairs: int = 1
    cpus: int | None = None
    is_busy: bool = False
    # Whether the turns start with no warm-up. Such a table has one turn of one row for each pair.
    is_cold: bool = False
    times_processes: bool = False


def both_ways(prefix: str, sizes: list[int], turns: int) -> list[Row]:
    return [Row(prefix + direction, size, turns) for direction in ("up", "down") for size in sizes]


LARGE = [4 * MIB, 16 * MIB, 256 * MIB]
TRAINING = [Row("train", 19 * MIB, 7, 0.2), Row("train-pinned", 19 * MIB, 7, 0.2)]
TABLES = {
    "copies": Table(
        "`cudaMemcpy` in an nvcc program",
        "copies",
        both_ways("", [4 * KIB, 64 * KIB, MIB, 3 * MIB], 25)
        + both_ways("", [4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB], 7)
        + both_ways("", [1024 * MIB], 3)
        + [Row("new-down", 256 * MIB, 3)]
        + both_ways("idle-", [4 * MIB], 15)
        + both_ways("kernel-", [4 * MIB], 7)
        + both_ways("wide-", [4125 * KIB, 64000 * KIB], 5)
        + both_ways("narrow-", [4 * MIB, 64 * MIB], 5)
        + both_ways("pinned-", [4 * MIB, 256 * MIB], 21),
        pairs=5,
    ),
    "copies-short": Table(
        "The copies that are passed on and take the least time",
        "copies",
        both_ways("", [4], 15) + both_ways("pinned-", [4], 15) + [Row("device-to-device", 4 * MIB, 61)],
        pairs=21,
    ),
    "copies-2": Table("The same program on 2 CPUs", "copies", both_ways("", LARGE, 5), pairs=3, cpus=2),
    "copies-busy": Table(
        "The same program while every CPU is busy",
        "copies",
        both_ways("", [4 * MIB, 16 * MIB], 41) + both_ways("", [256 * MIB], 9),
        pairs=5,
        is_busy=True,
    ),
    "copies-first": Table(
        "The first large copy of a process",
        "copies",
        both_ways("first-", [4 * MIB, 16 * MIB, 64 * MIB], 1) + [Row("first-down", 256 * MIB, 1)],
        pairs=7,
        is_cold=True,
    ),
    "start": Table("A process that only creates a context", "copies", [Row("start", 0, 41)], times_processes=True),
    "pytorch": Table(
        "PyTorch",
        "pytorch",
        [
            Row(work, size, 11 if size > 19 * MIB else 31, 0.02)
            for work in ("cuda", "cpu", "pin", "compute-then-cuda", "map-then-cuda")
            for size in (4 * MIB, 19 * MIB, 256 * MIB)
        ]
        + [Row("save", 490 * MIB, 7, 0.02)],
    ),
    "transformers": Table("transformers", "pytorch", [Row("from_pretrained", 0, 11, 0.02)], pairs=3),
    "training": Table("A training loop with four DataLoader workers", "pytorch", TRAINING),
    "pytorch-2": Table(
        "PyTorch on 2 CPUs",
        "pytorch",
        [Row("cuda", 256 * MIB, 5, 0.02), Row("cpu", 256 * MIB, 5, 0.02), Row("train", 19 * MIB, 15, 0.2)],
        cpus=2,
    ),
}


class Process:
    def __init__(self, command: list[str]) -> None:
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def take_turn(self, row: Row, checks: bool) -> tuple[float, str]:
        assert self.child.stdin and self.child.stdout
        time.sleep(row.pause)
        print(row.work, row.size, int(checks), file=self.child.stdin, flush=True)
        if not select.select([self.child.stdout], [], [], LONGEST_TURN_SECONDS)[0]:
            # Python then prints where it is stuck.
            self.child.send_signal(signal.SIGABRT)
            self.close()
        seconds, digest = self.child.stdout.readline().split()
        return float(seconds), digest

    def close(self) -> None:
        self.child.communicate()
        if self.child.returncode:
            sys.exit(f"{self.child.args!r} ended with status {self.child.returncode}")


@contextlib.contextmanager
def busy_cpus(count: int) -> Iterator[None]:
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def check_bytes(pair: list[Process], row: Row) -> None:
    digests = {process.take_turn(row, checks=True)[1] for process in pair}
    if len(digests) != 1 or digests == {"0"}:
        sys.exit(f"{row}: the digests are {digests}")


def order(turn: int) -> tuple[int, int]:
    return (0, 1) if turn % 2 else (1, 0)


def time_process(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def measure_processes(table: Table, program: list[str], run: list[str]) -> Samples:
    """Times a new process in each turn, from its start to its end."""
    [row] = table.rows
    commands = [program, run + program]
    turns = [{index: time_process(commands[index]) for index in order(turn)} for turn in range(row.turns)]
    return {row: [(seconds[0], seconds[1]) for seconds in turns]}


def measure(table: Table, program: list[str], run: list[str]) -> Samples:
    cpus = sorted(os.sched_getaffinity(0))
    limit = ["taskset", "--cpu-list", ",".join(map(str, cpus[: table.cpus]))]
    samples: Samples = {row: [] for row in table.rows}
    groups = [[row] for row in table.rows] if table.is_cold else [table.rows]
    for number, rows in enumerate(groups * table.pairs):
        capacity = [str(1 << (max(row.size for row in rows) - 1).bit_length())] if table.program == "copies" else []
        pair = [Process(limit + prefix + program + capacity) for prefix in ([], run)]
        for row in rows:
            print(f"{time.strftime('%T')} {table.program} {row.work} {row.size}", file=sys.stderr)
            check_bytes(pair, Row("pinned-up", 4, 0) if table.is_cold else row)
            with busy_cpus(len(cpus) if table.is_busy else 0):
                for turn in range(row.turns):
                    seconds = {index: pair[index].take_turn(row, checks=False)[0] for index in order(number + turn)}
                    samples[row].append((seconds[0], seconds[1]))
            check_bytes(pair, row)
        for process in pair:
            process.close()
    return samples


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return ""


def time_text(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def print_table(table: Table, samples: Samples) -> None:
    print(f"### {table.title}\n")
    print("| Work | Size | Stock | Under `run` | Ratio | Quartiles of the turns' ratios |\n|---|--:|--:|--:|--:|--:|")
    for row, turns in samples.items():
        stock, ours = map(statistics.median, zip(*turns, strict=True))
        low, _, high = statistics.quantiles([a / b for a, b in turns], n=4)
        cells = [row.work, size_text(row.size), time_text(stock), time_text(ours), f"{stock / ours:.2f}"]
        print("|", " | ".join(cells), f"| {low:.2f} to {high:.2f} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of gpu-runtime")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--report", action="store_true", help="pass --report to `run`")
    options = parser.parse_args()
    run = [options.command, "run", *(["--report"] if options.report else []), "--"]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory(dir="/dev/shm") as in_ram:
        copies = f"{scratch}/copies"
        subprocess.run(["nvcc", "-O2", "-arch=native", HERE / "copies.cu", "-o", copies], check=True)
        programs = {"copies": [copies], "pytorch": [sys.executable, "-Xfaulthandler", str(HERE / "torch_program.py"), in_ram]}
        for table in [TABLES[name] for name in options.tables or TABLES]:
            method = measure_processes if table.times_processes else measure
            print_table(table, method(table, programs[table.program], run))


if __name__ == "__main__":
    main()
