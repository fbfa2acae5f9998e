"""Devices, streams, buffers and copies."""

import array
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
from conftest import stall

import gpu_runtime
from gpu_runtime import ArgumentError

NUMPY_DTYPES = ["bool", "complex64", "complex128", "float16", "float32", "float64"]
NUMPY_DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SMALL_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu]
POINT = np.dtype([("x", "f4"), ("id", "u2")], align=True)


@pytest.mark.parametrize("dtype", [*NUMPY_DTYPES, *SMALL_FLOATS, POINT], ids=str)
def test_every_dtype_goes_up_and_down(device, dtype):
    original = np.arange(1, 25).reshape(2, 3, 4).astype(dtype)
    buffer = device.upload(original)
    assert (buffer.shape, buffer.size, buffer.nbytes, buffer.ndim) == ((2, 3, 4), 24, original.nbytes, 3)
    assert buffer.dtype == dtype and np.dtype(buffer.dtype) == dtype and buffer.device == device
    back = buffer.numpy()
    assert back.dtype == dtype and back.flags.writeable and back.flags.aligned
    assert np.array_equal(back, original)


@pytest.mark.parametrize(
    "original",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(10)[::-3],
        np.arange(5, dtype=">i4"),
        np.broadcast_to(np.float32(2), (2, 3)),
        np.frombuffer(bytes(range(17)), "u4", offset=1),
        np.array(7),
        np.float32(1.5),
        np.zeros((0, 3)),
        [[1, 2], [3, 4]],
        array.array("h", [1, -2]),
        memoryview(b"abcdef")[::2],
    ],
)
def test_an_upload_takes_what_numpy_takes(device, original):
    back = device.upload(original).numpy()
    assert back.shape == np.shape(original) and np.array_equal(back, original)


def test_bytes_and_a_requested_dtype(device):
    assert device.upload(b"\1\2\3").tobytes() == b"\1\2\3"
    assert device.upload([1, 2], "float16").numpy().dtype == np.float16
    assert device.upload(np.arange(2), np.uint8).tobytes() == b"\0\1"


def test_a_large_array_may_change_once_it_is_uploaded(device):
    original = np.random.default_rng(0).integers(0, 256, (40 << 20) + 3, np.uint8)
    source = original.copy()
    buffer = device.upload(source)
    source[:] = 0
    assert np.array_equal(buffer.numpy(), original)
    assert buffer.numpy(out=source) is source and np.array_equal(source, original)


def test_views_share_memory_and_keep_it_alive(device):
    matrix = device.zeros((4, 3), np.int32)
    matrix[1:3].fill(7)
    matrix[-1].copy_from(np.int32([1, 2, 3]))
    matrix[0].copy_from(matrix[3])
    snapshot = matrix.copy()
    flat = matrix.reshape(-1).view("uint8")
    del matrix
    flat[4:8].fill(255)
    assert flat.view("int32").reshape(4, 3).numpy().tolist() == [[1, -1, 3], [7] * 3, [7] * 3, [1, 2, 3]]
    assert [np.asarray(row).tolist() for row in snapshot] == [[1, 2, 3], [7] * 3, [7] * 3, [1, 2, 3]]
    assert snapshot[9:].shape == (0, 3) and snapshot[1][2].numpy() == 7


@pytest.mark.parametrize(("dtype", "value"), [("bool", True), ("bfloat16", 1.5), ("int64", -3), ("complex128", 1 - 2j)])
def test_fill(device, dtype, value):
    buffer = device.empty(5, dtype)
    buffer.fill(value)
    assert buffer.numpy().tolist() == [value] * 5


def test_a_buffer_moves_between_devices(device, host):
    assert device.upload(host.upload([1, 2])).numpy().tolist() == [1, 2]
    assert host.upload(device.upload([3, 4])).numpy().tolist() == [3, 4]


def read_only(shape):
    return np.frombuffer(bytes(4 * shape), np.float32)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda d, b: d.upload(np.array(["a"])), "InvalidValue", "`array`: a device cannot hold the dtype <U1"),
        (lambda d, b: d.upload([object()]), "InvalidValue", "dtype object"),
        (lambda d, b: d.upload(np.zeros(1, [("a", "O")])), "InvalidValue", "cannot hold"),
        (lambda d, b: d.empty(2, "float128x"), "InvalidValue", "float128x"),
        (lambda d, b: d.empty(-1), "InvalidValue", "-1 is neither a length"),
        (lambda d, b: d.empty((1 << 40, 1 << 40, 0)), "SizeOverflow", "too large"),
        (lambda d, b: b.copy_from(np.zeros(4)), "ArgumentMismatch", "holds float64, and must hold float32"),
        (lambda d, b: b.copy_from(np.zeros(3, "f4")), "LengthMismatch", r"shape \(3,\), and must have \(4,\)"),
        (lambda d, b: b[1:].copy_from(b[:3]), "Overlap", "shares memory"),
        (lambda d, b: b.numpy(out=read_only(4)), "ArgumentMismatch", "`out`: the array is read-only"),
        (lambda d, b: b.numpy(out=np.zeros(8, "f4")[::2]), "InvalidValue", "`out`.* not contiguous"),
        (lambda d, b: b.fill(1e39), "ArgumentMismatch", "does not fit in float32"),
        (lambda d, b: b.reshape(3, -1), "LengthMismatch", "4 elements cannot have"),
        (lambda d, b: b.reshape(-2), "LengthMismatch", "4 elements cannot have"),
        (lambda d, b: b.reshape(2.0, 2), "InvalidValue", r"\(2.0, 2\) is not a shape"),
        (lambda d, b: b[:3].view("float64"), "Misaligned", "not a whole number of float64"),
        (lambda d, b: b[::2], "InvalidValue", "step"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(device, call, kind, text):
    buffer = device.upload([1, 2, 3, 4], "float32")
    with pytest.raises(ArgumentError, match=text) as raised:
        call(device, buffer)
    assert raised.value.kind == kind
    assert buffer.numpy().tolist() == [1, 2, 3, 4]


def test_errors_are_also_pythons_own_and_survive_pickling(device):
    with pytest.raises(MemoryError) as raised:
        device.empty(1 << 50, "uint8")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.kind, str(copy)) == (gpu_runtime.OutOfMemoryError, "OutOfMemory", str(raised.value))
    with pytest.raises(gpu_runtime.Error, match="host:7") as raised:
        gpu_runtime.Device("host:7")
    assert raised.value.kind == "NoDevice"
    with pytest.raises(ValueError, match="hint: ") as raised:
        device.empty(1, "U3")
    assert raised.value.hint in str(raised.value)


def test_a_device_is_opened_once(device):
    assert device.selector in gpu_runtime.devices() and device.selector.startswith(device.backend)
    assert {device, gpu_runtime.Device(device.selector), pickle.loads(pickle.dumps(device))} == {device}


def test_the_pool_counts_buffers_and_gives_memory_back(device):
    before = device.memory_allocated()
    buffer = device.empty(100 << 20, "uint8")
    assert device.memory_allocated() >= before + buffer.nbytes
    reserved = device.memory_reserved()
    del buffer
    device.empty_cache()
    assert device.memory_allocated() <= before and device.memory_reserved() <= reserved - (100 << 20)


def test_streams_that_share_a_buffer_are_ordered_and_events_time_them(device):
    first, second = device.new_stream(), device.new_stream(high_priority=True)
    with first:
        assert device.current_stream == first
        start = first.record()
        out = stall(device)
        end = first.record()
    assert device.current_stream == device.default_stream
    assert not first.query() and not end.query()
    assert out.numpy(stream=second)[0] % 2 == 1
    end.synchronize()
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize("link", [lambda a, b: a.wait_stream(b), lambda a, b: a.wait_event(b.record())])
def test_one_stream_waits_for_another(device, link):
    first, second = device.new_stream(), device.new_stream()
    stall(device, stream=first)
    link(second, first)
    assert not second.query()
    second.synchronize()
    assert first.query()


def test_a_stream_of_another_device_is_refused(device, host):
    if device == host:
        pytest.skip("it needs a second device")
    with pytest.raises(ArgumentError, match="the stream is on host"):
        device.zeros(1, stream=host.new_stream())


def test_other_threads_run_while_a_download_waits(device):
    out = stall(device)
    downloader = threading.Thread(target=out.numpy)
    downloader.start()
    downloader.join(0.05)
    assert downloader.is_alive() and not device.default_stream.query()
    downloader.join()
