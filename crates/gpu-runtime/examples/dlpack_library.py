"""Exchanges tensors between PyTorch and the dlpack_library example. Usage: dlpack_library.py LIBRARY"""

import ctypes
import math
import sys
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_uint64,
    c_void_p,
    py_object,
)

import torch

# DLPack's names for a capsule before and after a consumer has taken its tensor.
FRESH = b"dltensor_versioned"
USED = b"used_dltensor_versioned"

library = ctypes.CDLL(sys.argv[1])
raw_stream = ctypes.CFUNCTYPE(c_void_p)(("raw_stream", library))
count_up = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_size_t, POINTER(c_uint64))(("count_up", library))
sum_and_double = ctypes.CFUNCTYPE(c_double, c_void_p)(("sum_and_double", library))

api = ctypes.pythonapi
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", api))
open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", api))
rename_capsule = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", api))


def pass_to_library(tensor: torch.Tensor) -> float:
    capsule = tensor.__dlpack__(stream=raw_stream() if tensor.is_cuda else None, max_version=(1, 0))
    pointer = open_capsule(capsule, FRESH)
    rename_capsule(capsule, USED)
    return float(sum_and_double(pointer))


def main() -> None:
    address = c_uint64()
    ours = torch.from_dlpack(new_capsule(count_up(300, 40, address), FRESH, None))
    assert ours.data_ptr() == address.value
    assert torch.equal(ours.cpu(), torch.arange(12000.0).reshape(300, 40))
    print(f"PyTorch reads the library's buffer in place, on {ours.device}")

    theirs = torch.full((1000, 1000), 3.0, device=ours.device)
    assert pass_to_library(theirs[1:]) == 3.0 * 999_000
    assert theirs.sum(dtype=torch.float64).item() == 3.0 * 1000 + 6.0 * 999_000
    print("the library reads and writes PyTorch's tensor in place")

    unsupported = [theirs.half(), theirs.t()] + ([theirs.cpu()] if theirs.is_cuda else [])
    assert all(math.isnan(pass_to_library(tensor)) for tensor in unsupported)
    print("the library rejects a wrong element type, a non-contiguous layout and a wrong device")


if __name__ == "__main__":
    main()
