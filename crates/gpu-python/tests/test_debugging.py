"""Checked mode and the trace. Environment variables turn both on, so each test runs a new interpreter."""

import json
import subprocess
import sys

from conftest import run_script


def test_checked_mode_reports_an_overrun_and_the_device_opens_again(monkeypatch):
    monkeypatch.setenv("GPU_RUNTIME_CHECK", "1")
    monkeypatch.delenv("GPU_RUNTIME_DEVICE", raising=False)
    script = """
    import numpy as np
    import gpu_runtime

    def count(make, length):
        device = gpu_runtime.Device()
        kernel = device.compile("KERNEL void count(GLOBAL u32* x, u64 n) { GRID_LOOP(i, n) x[i] = i; }").kernel("count")
        x = make(device)
        try:
            kernel.launch(length, x, length)
            print(np.asarray(x).tolist())
        except gpu_runtime.Error as error:
            print(device.backend, error.kind, error.code, "(element 3) of parameter 1 (`x`)" in str(error))

    whole = np.full(5, 9, np.uint32)
    for make in (lambda device: device.zeros(3, "uint32"), lambda _: whole[1:4]):
        count(make, 4)
        count(make, 3)
    print(whole.tolist(), gpu_runtime.sum(whole))
    """
    assert run_script(script) == 2 * "host KernelFault 1 True\n[0, 1, 2]\n" + "[9, 0, 1, 2, 9] 21\n"


def test_the_trace_has_work_that_is_unfinished_at_exit(device, monkeypatch, tmp_path):
    path = tmp_path / "trace.json"
    monkeypatch.setenv("GPU_RUNTIME_TRACE", str(path))
    script = """
    import sys
    import gpu_runtime

    device = gpu_runtime.Device(sys.argv[1])
    device.compile("KERNEL void last(GLOBAL u32* x) { *x = 1; }").kernel("last")(1, 1, (device.zeros(1, "uint32"),))
    """
    run_script(script, device.selector)
    assert [it["name"] for it in json.loads(path.read_text()) if it.get("cat") in ("copy", "kernel")] == ["fill", "last"]
    table = subprocess.run([sys.executable, "-m", "gpu_runtime", "trace", path], capture_output=True, text=True, check=True)
    assert any(line.endswith(" last") for line in table.stdout.splitlines())
