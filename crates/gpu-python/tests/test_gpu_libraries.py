"""Ordering with the streams of PyTorch, CuPy and JAX, on CUDA."""

import gc

import numpy as np
import pytest
import torch
from conftest import spinner, stall

import gpu_runtime
from gpu_runtime import ArgumentError

STALL_CYCLES = 500_000_000
N = 1 << 16


@pytest.fixture
def add(cuda):
    source = "KERNEL void add(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c, u64 n) { GRID_LOOP(i, n) c[i] = a[i] + b[i]; }"
    kernel = cuda.compile(source).kernel("add")
    # The first use of a kernel loads it, which waits for the device and so would end a stall.
    x = torch.ones(N, device="cuda")
    kernel.launch(N, x, x, x, N)
    x.fill_(1).mul_(2).clone()
    torch.cuda._sleep(1)
    spinner(cuda)
    torch.cuda.synchronize()
    return kernel


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("theirs", ["default", "side", "external"])
@pytest.mark.parametrize("ours", ["none", "own"])
def test_behind_a_stalled_stream_each_side_sees_the_others_data(cuda, add, theirs, ours):
    owner = cuda.new_stream()
    streams = {"default": torch.cuda.default_stream, "side": torch.cuda.Stream}
    stream = streams[theirs]() if theirs in streams else torch.cuda.ExternalStream(owner.ptr)
    our_stream = cuda.new_stream() if ours == "own" else None
    b = cuda.upload(np.full(N, 4, "f4"))
    with torch.cuda.stream(stream):
        a, c = torch.zeros(N, device="cuda"), torch.zeros(N, device="cuda")
        torch.cuda._sleep(STALL_CYCLES)
        a.fill_(3)
        add.launch(N, a, b, c, N, stream=our_stream)
        c.mul_(2)
        assert not stream.query(), "the launch waited"
        assert c.tolist() == [14] * N
    # Nothing may use the handle once its owner has gone.
    del stream, owner
    cuda.synchronize()
    assert b.numpy()[0] == 4


def test_a_tensor_may_be_freed_while_our_stream_uses_it(cuda, add):
    stream = cuda.new_stream()
    out = cuda.zeros(N)
    stall(cuda, stream=stream)
    a = torch.full((N,), 3.0, device="cuda")
    address = a.data_ptr()
    add.launch(N, a, a, out, N, stream=stream)
    del a
    assert torch.zeros(N, device="cuda").data_ptr() == address
    assert not stream.query()
    assert out.numpy().tolist() == [6] * N


@pytest.mark.parametrize("exports_on_side_stream", [False, True])
def test_an_exported_buffer_follows_the_current_stream(cuda, add, exports_on_side_stream):
    side = torch.cuda.Stream()
    buffer = cuda.zeros(N)
    with torch.cuda.stream(side if exports_on_side_stream else None):
        tensor = torch.from_dlpack(buffer)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(STALL_CYCLES)
        tensor.fill_(3)
        add.launch(N, buffer, buffer, buffer, N)
        tensor.mul_(2)
        assert not side.query()
        assert buffer.numpy().tolist() == [12] * N


@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_exported_memory_is_not_reused_before_the_other_librarys_work(cuda, add, make_stream):
    ours = cuda.new_stream()
    with torch.cuda.stream(make_stream()):
        tensor = torch.from_dlpack(cuda.zeros(N, stream=ours))
        torch.cuda._sleep(STALL_CYCLES)
        tensor.fill_(3)
        del tensor
    reused = cuda.zeros(N, stream=ours)
    torch.cuda.synchronize()
    assert not reused.numpy().any()


def test_a_launch_can_be_captured_in_a_pytorch_graph(add):
    x = torch.ones(N, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add.launch(N, x, x, x, N)
    for _ in range(3):
        graph.replay()
    assert x.tolist() == [8] * N


@pytest.mark.parametrize("kind", ["null", "ptds", "own", "foreign"])
def test_cupy_and_pytorch_in_one_launch(cuda, add, cupy, kind):
    owner = cupy.cuda.Stream(non_blocking=True)
    makers = {"own": lambda: owner, "foreign": lambda: cupy.cuda.Stream.from_external(owner)}
    stream = makers[kind]() if kind in makers else getattr(cupy.cuda.Stream, kind)
    a, c = cupy.zeros(N, "f4"), cupy.zeros(N, "f4")
    (a + 1).fill(1)
    b = torch.zeros(N, device="cuda")
    torch.cuda.synchronize()
    with stream, torch.cuda.stream(torch.cuda.Stream()):
        stall(cuda, 0.3, a[:1].view("u4"))
        a.fill(3)
        torch.cuda._sleep(STALL_CYCLES)
        b.fill_(4)
        add.launch(N, a, b, c, N)
        assert not stream.done
        assert (c + 1).get().tolist() == [8] * N


def test_many_cupy_streams_may_be_destroyed(cuda, add, cupy):
    ours = cuda.upload(np.ones(N, "f4"))
    total = cupy.zeros(N, "f4")
    cuda.synchronize()
    for _ in range(300):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            add.launch(N, total, ours, total, N)
            stream.synchronize()
    gc.collect()
    ours.fill(0)
    cuda.synchronize()
    assert total.get().tolist() == [300] * N


def test_cupy_takes_a_buffer_in_place(cuda, cupy):
    buffer = cuda.zeros(2, "uint32")
    stall(cuda, 0.2, buffer, cuda.new_stream())
    first, second = cupy.asarray(buffer), cupy.from_dlpack(buffer)
    assert first.data.ptr == second.data.ptr and first.get()[0] % 2 == 1
    assert cuda.upload(cupy.arange(6)[::2]).numpy().tolist() == [0, 2, 4]


def test_jax_arrays_are_read_and_never_written(cuda, add, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    out = cuda.zeros(N)
    stall(cuda)
    add.launch(N, jnp.full(N, 3.0), jnp.full(N, 4.0), out, N)
    jnp.zeros(N).block_until_ready()
    assert jnp.from_dlpack(out).tolist() == [7] * N
    with pytest.raises(ArgumentError, match="parameter 3.*read-only"):
        add.launch(N, out, out, jnp.zeros(N), N)


def test_algorithms_run_behind_a_stalled_stream(cuda, add):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(64, 64, device="cuda")
        for value in (1, 2):
            torch.cuda._sleep(STALL_CYCLES)
            x.fill_(value)
            assert torch.from_dlpack(gpu_runtime.gemm(x, x.T))[0, 0].item() == 64 * value**2
            torch.cuda._sleep(STALL_CYCLES)
            x.fill_(-value)
            assert gpu_runtime.sum(x) == -4096 * value


def test_a_tensor_on_the_gpu_is_refused_on_the_host(cuda, host):
    with pytest.raises(ArgumentError, match="parameter 1.* is on cuda:0, and must be on host"):
        spinner(host)[0].launch(1, torch.zeros(1, dtype=torch.uint32, device="cuda"), 1)
    with pytest.raises(ArgumentError, match="no stream's handle"):
        cuda.zeros(1).__dlpack__(stream=17)


def test_a_cuda_source_with_a_template(cuda):
    source = "template <class T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; }"
    twice = cuda.compile(source, language="cuda", instances=["twice<double>"]).kernel("twice<double>")
    x = torch.ones(4, dtype=torch.float64, device="cuda")
    twice((1,), (4,), (x,))
    assert x.tolist() == [2] * 4
