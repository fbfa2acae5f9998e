"""Sharing memory with NumPy and PyTorch through DLPack."""

import gc
import weakref

import numpy as np
import pytest
import torch
from conftest import open_or_skip, stall

import gpu_runtime
from gpu_runtime import ArgumentError

DTYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
DTYPES += ["complex128", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


@pytest.fixture(params=["host", "cuda"])
def place(request):
    """One of our devices, and PyTorch's name for it."""
    return open_or_skip(request.param), "cpu" if request.param == "host" else "cuda"


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_is_shared_both_ways(place, name):
    device, torch_device = place
    original = torch.tensor([[1.0, 2, 4], [8, 16, 32]]).to(getattr(torch, name))
    tensor = original.to(torch_device)
    imported = gpu_runtime.from_dlpack(tensor)
    assert (imported.device, imported.shape, imported.dtype) == (device, (2, 3), name)
    assert imported.dtype == tensor.dtype
    assert imported.tobytes() == original.view(torch.uint8).numpy().tobytes()
    assert torch.from_dlpack(imported).data_ptr() == tensor.data_ptr()

    exported = torch.from_dlpack(device.upload(original))
    assert (exported.dtype, exported.device) == (tensor.dtype, tensor.device)
    assert torch.equal(exported.view(torch.uint8), tensor.view(torch.uint8))


def test_an_exported_buffer_is_still_usable_and_both_sides_are_ordered(place):
    device, _ = place
    stream = device.new_stream()
    buffer = device.zeros(2, "uint32")
    stall(device, 0.2, buffer, stream)
    tensor = torch.from_dlpack(buffer).view(torch.int32)
    assert tensor[0].item() % 2 == 1
    tensor.fill_(4)
    stall(device, 0.2, buffer[1:], stream)
    assert tensor[1].item() % 2 == 1 and buffer.numpy()[0] == 4


def test_each_side_keeps_the_memory_alive_and_then_lets_go(place):
    device, torch_device = place
    before = device.memory_allocated()
    tensor = torch.from_dlpack(device.upload([1, 2, 3])[1:])
    unused = device.zeros(100).__dlpack__(max_version=(1, 0)), device.zeros(100).__dlpack__()
    filler = device.zeros(3, "int64")
    assert tensor.tolist() == [2, 3]
    del tensor, unused, filler
    assert device.memory_allocated() == before

    buffer = gpu_runtime.from_dlpack(torch.full((1000,), 5, device=torch_device))
    gc.collect()
    torch.zeros(1000, dtype=torch.int64, device=torch_device)
    assert buffer.numpy().tolist() == [5] * 1000


def test_numpy_both_ways(host):
    array = np.arange(4.0)
    alive = weakref.ref(array)
    buffer = gpu_runtime.from_dlpack(array)
    del array
    buffer[2:].fill(9)
    assert alive().tolist() == [0, 1, 9, 9]
    assert np.shares_memory(np.from_dlpack(buffer), alive())
    assert not np.shares_memory(np.from_dlpack(buffer, copy=True), alive())
    with pytest.raises(ArgumentError, match="shares memory"):
        buffer[1:].copy_from(alive()[:3])
    del buffer
    assert alive() is None
    assert np.from_dlpack(host.zeros((0, 2))).shape == (0, 2) and np.from_dlpack(host.upload(3)) == 3


def test_a_read_only_array_stays_read_only():
    buffer = gpu_runtime.from_dlpack(np.frombuffer(bytes(8), "f4"))
    with pytest.raises(ArgumentError, match="read-only"):
        buffer[1:].fill(1)
    assert not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(BufferError):
        buffer.__dlpack__()


def test_a_producer_from_before_dlpack_1_is_read_only():
    class Old:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

    assert gpu_runtime.sum(Old()) == 3
    with pytest.raises(ArgumentError, match="read-only"):
        gpu_runtime.from_dlpack(Old()).fill(0)


def test_any_device_exports_a_copy_to_the_cpu(device, host):
    buffer = device.upload([1, 2])
    assert np.from_dlpack(buffer, device="cpu").tolist() == [1, 2]
    assert "dltensor_versioned" in repr(buffer.__dlpack__(max_version=(1, 0)))
    assert gpu_runtime.from_dlpack(buffer).numpy().tolist() == [1, 2]
    if device != host:
        with pytest.raises(BufferError, match="not on host"):
            buffer.__dlpack__(dl_device=(1, 0), copy=False)


def test_what_cannot_be_shared_is_refused(host):
    with pytest.raises(ArgumentError, match="`array`.*not contiguous"):
        gpu_runtime.from_dlpack(np.zeros((2, 2)).T)
    with pytest.raises(ArgumentError, match="`array`.*__dlpack"):
        gpu_runtime.from_dlpack([1])
    with pytest.raises(BufferError, match="structured"):
        host.zeros(1, "f4,i4").__dlpack__()
    assert not hasattr(host.zeros(1), "__cuda_array_interface__")
