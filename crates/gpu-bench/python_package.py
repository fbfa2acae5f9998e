"""Times the Python package beside CuPy, PyTorch and safetensors on a CUDA GPU, and prints tables in Markdown.

The contenders of a table take turns, and each figure is the median of its turns. Loads to the GPU are measured by
`gpu-bench files`, through loaders.py, so that they stand beside Rust's.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import gpu_runtime
import gpu_runtime.torch
import numpy as np
import safetensors.torch
import torch

Contenders = dict[str, Callable[[], Any]]

DEVICE = gpu_runtime.Device("cuda:0")
LENGTH = 256
# Fewer than a stream's queue holds, so that no launch waits for the GPU.
LAUNCHES = 500
ADD = """
extern "C" __global__ void add(const float* a, const float* b, float* c, unsigned long long n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}"""


def measure(contenders: Contenders, turns: int, check: Callable[[Any], bool], waits: bool = True) -> dict[str, float]:
    """Returns each contender's median seconds. An untimed first turn warms it up, and its result is checked."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(turns + 1):
        for name, work in contenders.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            result = work()
            if waits:
                torch.cuda.synchronize()
            samples[name].append(time.perf_counter() - start)
            if turn == 0 and not check(result):
                raise SystemExit(f"{name} gave a wrong result")
            del result
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def report(title: str, seconds: dict[str, float], unit: str, scale: float) -> None:
    """The first contender is ours."""
    ours = next(iter(seconds.values()))
    print(f"### {title}\n\n| | {unit} | Times ours |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken * scale:.2f} | {taken / ours:.2f} |")
    print(flush=True)


def copies() -> None:
    array = np.random.default_rng(0).random(64 << 20, np.float32)
    uploads: Contenders = {
        "`device.upload`": lambda: DEVICE.upload(array),
        "`cupy.asarray`": lambda: cupy.asarray(array),
        "`Tensor.cuda`": lambda: torch.from_numpy(array).cuda(),
    }
    expected = cupy.asarray(array)
    report("Upload 256 MiB", measure(uploads, 25, lambda it: bool((cupy.from_dlpack(it) == expected).all())), "ms", 1e3)

    buffer, tensor, out = DEVICE.upload(array), torch.from_dlpack(expected), np.ones_like(array)
    new: Contenders = {"`buffer.numpy()`": buffer.numpy, "CuPy's `get()`": expected.get, "`Tensor.cpu`": tensor.cpu}
    old: Contenders = {
        "`buffer.numpy(out=)`": lambda: buffer.numpy(out=out),
        "CuPy's `get(out=)`": lambda: expected.get(out=out),
    }
    for title, downloads in [("a new array", new), ("an existing array", old)]:
        seconds = measure(downloads, 11, lambda it: np.array_equal(it, array))
        report(f"Download 256 MiB into {title}", seconds, "ms", 1e3)


def launches() -> None:
    ours = DEVICE.compile(ADD, language="cuda").kernel("add")
    theirs = cupy.RawKernel(ADD, "add")
    n = np.uint64(LENGTH)

    def repeated(launch: Callable[[Any, Any, Any], None], make: Callable[[np.ndarray], Any]) -> Callable[[], Any]:
        a, b, c = (make(np.full(LENGTH, value, np.float32)) for value in (1, 2, 0))

        def work() -> Any:
            for _ in range(LAUNCHES):
                launch(a, b, c)
            return c

        return work

    def tensor(array: np.ndarray) -> Any:
        return torch.from_numpy(array).cuda()

    with_tensors: Contenders = {
        "`kernel.launch`": repeated(lambda a, b, c: ours.launch(LENGTH, a, b, c, LENGTH), tensor),
        "`RawKernel`, through `cupy.asarray`": repeated(
            lambda a, b, c: theirs((1,), (LENGTH,), (cupy.asarray(a), cupy.asarray(b), cupy.asarray(c), n)), tensor
        ),
        "`RawKernel`, through `data_ptr`, unchecked and unordered": repeated(
            lambda a, b, c: theirs((1,), (LENGTH,), (a.data_ptr(), b.data_ptr(), c.data_ptr(), n)), tensor
        ),
        "`torch.add`": repeated(lambda a, b, c: torch.add(a, b, out=c), tensor),
    }
    with_own: Contenders = {
        "`kernel.launch`, with buffers": repeated(lambda a, b, c: ours.launch(LENGTH, a, b, c, LENGTH), DEVICE.upload),
        "`RawKernel`, with CuPy's arrays": repeated(
            lambda a, b, c: theirs((1,), (LENGTH,), (a, b, c, n)), cupy.asarray
        ),
        "`kernel.launch`, with CuPy's arrays": repeated(
            lambda a, b, c: ours.launch(LENGTH, a, b, c, LENGTH), cupy.asarray
        ),
    }
    for title, contenders in [("three PyTorch tensors", with_tensors), ("three arrays of one's own", with_own)]:
        seconds = measure(contenders, 101, lambda c: bool((DEVICE.upload(c).numpy() == 3).all()), waits=False)
        report(f"A launch with {title}", seconds, "µs", 1e6 / LAUNCHES)


def files_on_the_cpu(folder: Path) -> None:
    path = folder / "model.safetensors"
    model = {f"layer.{index}": torch.randint(0, 1 << 62, (2048, 1024)) for index in range(128)}
    safetensors.torch.save_file(model, path)

    def touched(tensors: dict[str, Any]) -> dict[str, Any]:
        for tensor in tensors.values():
            tensor.view(-1)[::512].max()
        return tensors

    loads: Contenders = {
        "`gpu_runtime.torch.load_file`": lambda: gpu_runtime.torch.load_file(path),
        'safetensors, `backend="pread"`': lambda: safetensors.torch.load_file(path, backend="pread"),
        "safetensors, mapping the file and touching each page": lambda: touched(safetensors.torch.load_file(path)),
    }
    seconds = measure(loads, 5, lambda it: all(torch.equal(it[name], tensor) for name, tensor in model.items()))
    report("Load a cached model of 2 GiB to the CPU", seconds, "ms", 1e3)


def main() -> None:
    versions = f"CuPy {cupy.__version__}, PyTorch {torch.__version__} and safetensors {safetensors.__version__}"
    print(f"## From Python\n\nOn an {DEVICE.name}, with {versions}.\n")
    copies()
    launches()
    with tempfile.TemporaryDirectory() as folder:
        files_on_the_cpu(Path(folder))


main()
