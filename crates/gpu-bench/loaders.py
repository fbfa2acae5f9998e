"""Runs Python's safetensors loaders, ours among them, for `gpu-bench files`.

It prints one line of tab-separated contenders, each as "library|setting". It then reads requests of the form
"contender<TAB>path", and answers each with the seconds taken and a checksum of the tensors.
"""

import importlib.metadata
import importlib.util
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gpu_runtime.torch
import safetensors
import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, Any]


def prefetch(threads: int, path: str) -> Tensors:
    with safetensors.safe_open(path, framework="pt", device="cuda:0") as file:
        return dict(file.prefetch(threads=threads))


def instant(backend: str, path: str) -> Tensors:
    import instanttensor

    chosen = instanttensor.Backend[backend]
    with instanttensor.safe_open(path, framework="pt", device=0, backend=chosen) as file:
        return dict(file.tensors())


def loaders() -> dict[str, Callable[[str], Tensors]]:
    library = f"safetensors {safetensors.__version__}"
    found: dict[str, Callable[[str], Tensors]] = {
        "`gpu_runtime.torch.load_file`|": partial(gpu_runtime.torch.load_file, device="cuda"),
        f"{library} `load_file`|": partial(load_file, device="cuda"),
    }
    if hasattr(safetensors.safe_open, "prefetch"):
        for threads in (8, 12, 16):
            found[f"{library} `prefetch`|{threads} threads"] = partial(prefetch, threads)
    if importlib.util.find_spec("instanttensor"):
        library = f"InstantTensor {importlib.metadata.version('instanttensor')}"
        for backend in ("MMAP", "URING_BUFFERED", "URING", "AIO"):
            found[f"{library}|{backend}"] = partial(instant, backend)
    return found


def checksum(tensors: Tensors) -> int:
    """Adds up all the 64-bit words, with wrapping."""
    sums = [tensor.reshape(-1).view(torch.uint8).clone().view(torch.int64).sum() for tensor in tensors.values()]
    return int(torch.stack(sums).sum()) % 2**64


def main() -> None:
    contenders = loaders()
    savers = {
        "`gpu_runtime.torch.save_file`|": gpu_runtime.torch.save_file,
        f"safetensors {safetensors.__version__} `save_file`|": save_file,
    }
    print(*contenders, *savers, sep="\t", flush=True)
    held: Tensors = {}
    for line in sys.stdin:
        contender, path = line.rstrip("\n").split("\t")
        if contender not in savers:
            # PyTorch's pool keeps the memory for the next load.
            held = {}
        start = time.perf_counter()
        try:
            if contender in savers:
                savers[contender](held, path)
            else:
                held = contenders[contender](path)
            torch.cuda.synchronize()
        except (OSError, RuntimeError, ValueError) as error:
            print(f"{contender} failed: {error}", file=sys.stderr)
            print("failed", flush=True)
            continue
        print(time.perf_counter() - start, checksum(held), flush=True)


main()
