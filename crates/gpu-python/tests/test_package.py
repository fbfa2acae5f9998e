"""The wheel's metadata, its command, its docstrings and stubs, and the examples in the docs."""

import importlib.metadata
import inspect
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import run_script

import gpu_runtime

COMMAND = shutil.which("gpu-runtime", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
PAGES = [Path(__file__).parents[3] / page for page in ("docs/python.md", "README.md")]
EXAMPLES = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]


def test_the_wheel_is_abi3_and_needs_nothing():
    package = importlib.metadata.distribution("gpu-runtime")
    assert "-abi3-" in package.read_text("WHEEL") and package.version == gpu_runtime.__version__
    assert all("extra ==" in requirement for requirement in package.requires)
    script = """
    import sys
    sys.modules["numpy"] = None
    import gpu_runtime
    print(gpu_runtime.Device("host").upload(b"abc")[1:].tobytes(), "torch" in sys.modules)
    """
    assert run_script(script) == "b'bc' False\n"


def test_every_public_name_has_a_docstring():
    for name in gpu_runtime.__all__:
        item = getattr(gpu_runtime, name)
        members = [it for key, it in vars(item).items() if key[0] != "_"] if inspect.isclass(item) else []
        is_field = (str, type(None))
        assert all(it.__doc__ for it in [item, *members] if not isinstance(it, is_field)), name


def test_the_command_lists_devices_and_reports_bad_usage():
    listed = subprocess.run([COMMAND, "info", "--json"], capture_output=True, check=True, text=True)
    assert all(json.dumps(selector) in listed.stdout for selector in gpu_runtime.devices())
    wrong = subprocess.run(
        [sys.executable, "-m", "gpu_runtime", "nothing"], capture_output=True, check=False, text=True
    )
    assert wrong.returncode == 2 and "Usage: gpu-runtime" in wrong.stderr


@pytest.mark.parametrize("options", [[], ["--report"]])
def test_run_leaves_the_programs_status_and_signals_as_they_were(options):
    def under_run(*command):
        return subprocess.run([COMMAND, "run", *options, "--", *command], capture_output=True, check=False)

    ignored = ["grep", "SigIgn", "/proc/self/status"]
    assert under_run(*ignored).stdout == subprocess.check_output(ignored)
    assert under_run("sh", "-c", "exit 7").returncode == 7
    assert under_run("sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


def test_run_stages_pytorchs_copies(cuda, monkeypatch):
    # Otherwise nothing is staged while the CPUs are busy.
    monkeypatch.setenv("GPU_RUNTIME_TRANSFER_THREADS", "2")
    script = "import torch; x = torch.rand(1 << 24); assert torch.equal(x.cuda().cpu(), x)"
    command = [COMMAND, "run", "--report", "--", sys.executable, "-c", script]
    assert "staged to the device, at" in subprocess.run(command, capture_output=True, check=True, text=True).stderr


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_in_the_docs(device, code, monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_RUNTIME_DEVICE", device.selector)
    monkeypatch.chdir(tmp_path)
    assert "assert" in code
    exec(code, {})  # noqa: S102
