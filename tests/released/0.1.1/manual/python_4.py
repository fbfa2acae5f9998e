import gpu_runtime
import numpy as np

device = gpu_runtime.Device()
x = device.upload([3, 1, 2], "float32")
assert gpu_runtime.sum(x) == 6
assert gpu_runtime.cumsum(x).numpy().tolist() == [3, 4, 6]
assert gpu_runtime.sort(x, descending=True).numpy().tolist() == [3, 2, 1]

_, order = gpu_runtime.sort_by_key(x, device.upload(np.arange(3)))
assert order.numpy().tolist() == [1, 2, 0]

row = x.reshape(1, 3)
assert gpu_runtime.gemm(row, row, transpose_b=True).numpy().item() == 14
