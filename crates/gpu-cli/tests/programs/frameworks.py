"""Uses one framework, which the argument names, and prints digests of its results."""

import sys
import zlib

import numpy


def show(array):
    print(f"{zlib.crc32(numpy.ascontiguousarray(array)):08x}", flush=True)


def data(seed, *shape):
    return numpy.random.default_rng(seed).standard_normal(shape, dtype=numpy.float32)


def use_cudnn():
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    assert torch.backends.cudnn.is_available()
    layer = torch.nn.Conv2d(3, 16, 5, 2).cuda()
    for seed in range(4):
        images = torch.from_numpy(data(seed, 32, 3, 224, 224)).cuda().requires_grad_()
        features = layer(images)
        features.square().sum().backward()
        show(features.detach().cpu())
        show(images.grad.cpu())


def use_compile():
    import torch

    for mode in ("default", "reduce-overhead"):
        function = torch.compile(lambda x: (x * 2).sin() + x, mode=mode)
        for seed in range(4):
            show(function(torch.from_numpy(data(seed, 4096, 1024)).cuda()).cpu())


def use_graphs():
    import torch

    x = torch.from_numpy(data(0, 2048, 2048)).cuda()
    show((x @ x).cpu())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x @ x + 1
    for seed in range(4):
        x.copy_(torch.from_numpy(data(seed, 2048, 2048)), non_blocking=True)
        graph.replay()
        show(y.cpu())


def use_expandable():
    """One tensor here spans several of the driver's mappings."""
    import os

    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    tensors = [torch.from_numpy(data(seed, 3000, 5000)).cuda() for seed in range(3)]
    for tensor in tensors:
        show(tensor.cpu())


def use_cupy():
    import cupy

    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            x = cupy.empty((4096, 1024), numpy.float32)
            x.set(data(0, 4096, 1024))
            show(cupy.sort(x + cupy.asarray(data(1, 4096, 1024))).get())


def use_jax():
    import jax

    assert jax.default_backend() == "gpu"
    function = jax.jit(lambda x: jax.numpy.tanh(x) * 3 + x)
    for seed in range(4):
        show(function(jax.device_put(data(seed, 4096, 2048))))


def use_mpi():
    import cupy
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert world.size == 2
    values = data(world.rank, 4096, 1024)
    on_device = cupy.empty(values.shape, values.dtype)
    for _ in range(4):
        on_device.set(values)
        world.Allreduce((on_device * 0.5 + world.rank).get(), values)
    if world.rank == 0:
        show(values)


globals()[f"use_{sys.argv[1]}"]()
