import gpu_runtime
import torch

on_gpu = torch.cuda.is_available()
device = gpu_runtime.Device("cuda" if on_gpu else "host")
saxpy = device.compile("""
KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
    GRID_LOOP(i, n) y[i] += a * x[i];
}""").kernel("saxpy")

x = device.upload([1, 2, 3], "float32")
y = torch.ones(3, device="cuda" if on_gpu else "cpu")
saxpy.launch(3, 2, x, y, 3)
assert y.tolist() == [3, 5, 7]

try:
    saxpy.launch(3, 2, x, y.double(), 3)
except gpu_runtime.ArgumentError as error:
    assert "parameter 3" in str(error)
