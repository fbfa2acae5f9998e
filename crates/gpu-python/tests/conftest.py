"""The tests run on the installed wheel, on the first device of each backend.

A backend with no device is skipped, unless GPU_RUNTIME_TEST_REQUIRE names it.
"""

import functools
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import gpu_runtime

SPIN = """
KERNEL void spin(GLOBAL u32* out, u64 rounds) {
    if (global_id(0) > 0) return;
    u32 x = 1;
    for (u64 i = 0; i < rounds; i++) x = (x ^ (x >> 7)) * 2654435761u + 1;
    out[0] = x | 1;
}"""


def open_or_skip(backend):
    if not any(selector.startswith(backend) for selector in gpu_runtime.devices()):
        assert backend not in os.environ.get("GPU_RUNTIME_TEST_REQUIRE", "").split(","), f"no {backend} device"
        pytest.skip(f"there is no {backend} device")
    return gpu_runtime.Device(backend)


@pytest.fixture(params=["host", "opencl", "cuda", "hip"])
def device(request):
    return open_or_skip(request.param)


@pytest.fixture
def host():
    return gpu_runtime.Device("host")


@pytest.fixture
def cuda():
    return open_or_skip("cuda")


@functools.cache
def spinner(device):
    """Returns the kernel that spins, and how many of its rounds take a second."""
    spin = device.compile(SPIN).kernel("spin")
    out = device.zeros(1, "uint32")
    spin.launch(1, out, 1)
    out.numpy()
    rounds = 1 << 20
    while True:
        start = time.perf_counter()
        spin.launch(1, out, rounds)
        out.numpy()
        if (seconds := time.perf_counter() - start) > 0.05:
            return spin, int(rounds / seconds)
        rounds *= 4


def stall(device, seconds=0.5, out=None, stream=None):
    """Launches a kernel that writes an odd number to `out` after about that long, and returns `out`."""
    spin, rounds_per_second = spinner(device)
    out = device.zeros(1, "uint32", stream=stream) if out is None else out
    spin.launch(1, out, int(seconds * rounds_per_second), stream=stream)
    return out


def run_script(script, *arguments):
    """Runs a script in a new interpreter, which can import this file. It must end well and write no error."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
