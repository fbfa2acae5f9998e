import gpu_runtime
import numpy as np

device = gpu_runtime.Device()
twice = device.compile("KERNEL void twice(GLOBAL float* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }").kernel("twice")
x = device.upload(np.float32([1, 2, 3]))
twice.launch(3, x, 3)
assert x.numpy().tolist() == [2, 4, 6]
