"""Fast GPU copies, model loading and portable kernels, on CUDA, HIP, OpenCL and the CPU.

    import numpy as np
    import gpu_runtime

    device = gpu_runtime.Device()
    x = device.upload(np.arange(4, dtype=np.float32))
    module = device.compile("KERNEL void twice(GLOBAL float* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }")
    module.kernel("twice").launch(4, x, 4)
    print(x.numpy())

Kernels and algorithms also take PyTorch's and CuPy's arrays in place. `gpu_runtime.torch` loads and saves models.
"""

from ._errors import ArgumentError, CompileError, Error, OutOfMemoryError
from ._native import (
    Buffer,
    Device,
    DType,
    Event,
    Kernel,
    Module,
    SharedArray,
    Stream,
    cumsum,
    devices,
    from_dlpack,
    gemm,
    sort,
    sort_by_key,
    sum,
)
from ._native import __version__ as __version__

__all__ = [
    "ArgumentError",
    "Buffer",
    "CompileError",
    "DType",
    "Device",
    "Error",
    "Event",
    "Kernel",
    "Module",
    "OutOfMemoryError",
    "SharedArray",
    "Stream",
    "cumsum",
    "devices",
    "from_dlpack",
    "gemm",
    "sort",
    "sort_by_key",
    "sum",
]
