"""Loads libgpu_runtime.so from the given folder through ctypes, and so dlopen, and calls it."""

import ctypes
import sys
from pathlib import Path

folder = Path(sys.argv[1])
library = ctypes.CDLL(str(folder / "libgpu_runtime.so"))
device = ctypes.c_void_p()
assert library.gpurt_device_open(b"host", None, ctypes.byref(device)) == 0

# Both names must load the same copy, or a handle from one would be unknown to the other.
versioned = ctypes.CDLL(str(folder / "libgpu_runtime.so.1"))
assert versioned.gpurt_device_close(device) == 0
assert library.gpurt_device_close(device) != 0
