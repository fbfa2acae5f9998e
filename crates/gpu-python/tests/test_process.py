"""Collection, threads, interrupts, forks and exit. Most run in a new interpreter, which must not crash."""

import concurrent.futures
import textwrap

import numpy as np
import pytest
from conftest import run_script

START = """
import gc, os, signal, sys, threading, time, weakref
import numpy as np
import gpu_runtime
from conftest import SPIN, spinner, stall
device = gpu_runtime.Device(sys.argv[1])

def is_interrupted(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        call()
    except KeyboardInterrupt:
        return True
"""


def run(device, script, *arguments):
    return run_script(START + textwrap.dedent(script), device.selector, *arguments)


def test_everything_may_be_collected_in_any_order_while_a_kernel_runs(device):
    script = """
    import itertools
    _, rounds_per_second = spinner(device)
    for order in itertools.permutations(range(4)):
        stream, module, out = device.new_stream(), device.compile(SPIN), device.zeros(1, "uint32")
        module.kernel("spin").launch(1, out, rounds_per_second // 200, stream=stream)
        objects = {0: stream, 1: module, 2: out, 3: (stream.record(), out.__dlpack__())}
        view = out[:]
        del stream, module, out
        for key in order:
            del objects[key]
        assert view.numpy()[0] % 2 == 1
    cycle = [device.zeros(1), device.new_stream()]
    cycle.append(cycle)
    del cycle, view
    gc.collect()
    print(device.memory_allocated())
    """
    assert run(device, script) == "0\n"


def test_threads_share_buffers_kernels_and_streams(device):
    count = device.compile("KERNEL void count(GLOBAL u32* a, GLOBAL u32* b) { *a += 1; *b += 1; }").kernel("count")
    a, b = device.zeros(1, "uint32"), device.zeros(1, "uint32")

    def work(thread):
        with device.new_stream() if thread % 2 else device.default_stream:
            for turn in range(200):
                count(1, 1, (a, b) if thread < 2 else (b, a))
                if turn % 20 == 0:
                    assert np.array_equal(device.upload(np.full(100_000, thread)).numpy(), np.full(100_000, thread))
                    assert a.numpy()[0] > turn

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (a.numpy()[0], b.numpy()[0]) == (800, 800)


def test_ctrl_c_interrupts_every_wait_and_the_work_goes_on(device):
    script = """
    large = device.zeros(32 << 20, "uint8")
    source = np.ones(large.size, "uint8")
    stream = device.new_stream()
    out = stall(device, 3, stream=stream)
    event = stream.record()
    upload = lambda: large.copy_from(source, stream=stream)
    for wait in (stream.synchronize, event.synchronize, device.synchronize, out.numpy, upload):
        assert is_interrupted(wait) and not event.query(), wait
    print(out.numpy()[0] % 2)
    """
    assert run(device, script) == "1\n"


def test_an_array_outlives_the_kernel_whose_wait_was_interrupted(host):
    script = """
    spinner(device)
    array = np.zeros(1 << 24, "uint32")
    alive = weakref.ref(array)
    assert is_interrupted(lambda: stall(device, 1, array))
    del array
    gc.collect()
    assert alive() is not None
    device.synchronize()
    print(alive())
    """
    assert run(host, script) == "None\n"


@pytest.mark.parametrize("place", ["host", "cuda"])
def test_ctrl_c_cancels_a_load_or_a_save(request, place, tmp_path):
    # The file is sparse, and so large that the threads need far longer for it than the interrupt takes to arrive.
    script = """
    import json, torch
    from gpu_runtime.torch import load_file, save_file
    place = "cuda" if device.backend == "cuda" else "cpu"
    path, size = sys.argv[2], min(len(os.sched_getaffinity(0)), 16) * 3 << 29
    header = json.dumps({"x": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)
    zeros = torch.empty(size, dtype=torch.uint8, device=place)
    inode = os.stat(path).st_ino

    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    before = bytes_read()
    assert is_interrupted(lambda: load_file(path, place)) and bytes_read() - before < size
    assert is_interrupted(lambda: save_file({"x": zeros}, path)) and os.stat(path).st_ino == inode
    print(os.listdir(os.path.dirname(path)))
    """
    assert run(request.getfixturevalue(place), script, tmp_path / "model") == "['model']\n"


def test_a_forked_child_gets_errors_and_the_parent_works_on(device):
    script = """
    stream = device.new_stream()
    out = stall(device, stream=stream)
    exported, kernel = device.zeros(1).__dlpack__(), spinner(device)[0]
    threading.Thread(target=out.numpy).start()
    if (child := os.fork()) == 0:
        calls = [out.numpy, lambda: device.zeros(1), lambda: kernel.launch(1, out, 1), stream.synchronize]
        calls += [device.synchronize, device.empty_cache, lambda: device.compile(SPIN), gpu_runtime.Device]
        for call in calls:
            try:
                call()
            except gpu_runtime.Error as error:
                print(error.kind, end=" ")
        del out, stream, exported, kernel, calls
        sys.exit()
    print(os.waitpid(child, 0)[1], out.numpy()[0] % 2)
    """
    assert run(device, script) == "Forked " * 8 + "0 1\n"


def test_a_data_loaders_workers_load_and_save_on_the_cpu(host, tmp_path):
    script = """
    import torch
    from gpu_runtime.torch import load_file, save_file
    device.zeros(1)

    class Files(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            save_file({"x": torch.tensor(index)}, sys.argv[2])
            return load_file(sys.argv[2])["x"]

    print([x.item() for x in torch.utils.data.DataLoader(Files(), num_workers=1, multiprocessing_context="fork")])
    """
    assert run(host, script, tmp_path / "model") == "[0, 1, 2]\n"


def test_exit_is_quiet_with_work_in_flight_and_threads_in_calls(device):
    script = """
    spinner(device)
    def churn():
        while True:
            stall(device, 0.001, device.upload(np.zeros(1 << 20, "uint32")), device.new_stream()).numpy()
    for _ in range(2):
        threading.Thread(target=churn, daemon=True).start()
    time.sleep(0.2)
    out = stall(device, 1)
    threading.Thread(target=device.synchronize, daemon=True).start()
    capsule = device.zeros(1, stream=device.new_stream())
    time.sleep(0.05)
    print("done")
    """
    assert run(device, script) == "done\n"
