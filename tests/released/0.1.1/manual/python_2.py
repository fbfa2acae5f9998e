import gpu_runtime
import numpy as np

device = gpu_runtime.Device()
matrix = device.upload(np.arange(6, dtype=np.float32).reshape(3, 2))

with device.new_stream() as stream:
    start = stream.record()
    matrix[1:].fill(-1)  # a slice is a view
    end = stream.record()

assert matrix.numpy().tolist() == [[0, 1], [-1, -1], [-1, -1]]  # ordered after the fill
end.synchronize()
print(start.elapsed_time(end), "ms")
