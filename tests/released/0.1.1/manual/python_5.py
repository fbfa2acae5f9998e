import gpu_runtime
import numpy as np

buffer = gpu_runtime.Device("host").zeros(3)
array = np.from_dlpack(buffer)
buffer.fill(7)  # an exported buffer can still be used
assert array.tolist() == [7, 7, 7]
