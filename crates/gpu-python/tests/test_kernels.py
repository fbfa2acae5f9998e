"""Compiling, and the conversion and checks of a launch's arguments."""

import ctypes
import functools

import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import stall

import gpu_runtime
from gpu_runtime import ArgumentError

TYPES = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "float", "double", "bool", "f16", "bf16"]
SOURCE = """
#include <gpu/half.h>
#include <gpu/vector.h>
typedef struct { float slope, intercept; } Line;
KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) { GRID_LOOP(i, n) y[i] += a * x[i]; }
KERNEL void apply(Line line, GLOBAL Line* out) { if (global_id(0) == 0) *out = line; }
KERNEL void copy4(GLOBAL const f32x4* x, GLOBAL f32x4* y) { if (global_id(0) == 0) *y = *x; }
KERNEL void is_null(GLOBAL const float* x, GLOBAL u32* out) { *out = x == 0; }
KERNEL void number(GLOBAL u32* out, u32 width, u32 height) {
    if (global_id(0) < width && global_id(1) < height) out[global_id(1) * width + global_id(0)] = 10 * global_id(1) + global_id(0);
}
KERNEL void reverse(GLOBAL u32* x, SHARED_ARRAY(u32) tile) {
    tile[local_id(0)] = x[global_id(0)];
    group_barrier();
    x[global_id(0)] = tile[local_size(0) - 1 - local_id(0)];
}
""" + "".join(f"KERNEL void store_{it}({it} value, GLOBAL {it}* out) {{ *out = value; }}\n" for it in TYPES)


@functools.cache
def kernel(device, name):
    return device.compile(SOURCE).kernel(name)


def test_saxpy_on_buffers_and_on_their_views(device):
    x, y = device.upload(np.arange(1000, dtype="f4")), device.zeros(1000)
    kernel(device, "saxpy").launch(1000, 2, x, y, 1000)
    kernel(device, "saxpy").launch(np.int64(10), np.float64(0.5), x[990:], y[3:], np.int8(10))
    expected = 2 * np.arange(1000.0)
    expected[3:13] += 0.5 * np.arange(990, 1000)
    assert np.array_equal(y.numpy(), expected)


@pytest.mark.parametrize(
    ("name", "dtype", "fitting", "unfit"),
    [
        ("i8", "int8", [-128, 127, True], [128, -129, 1.0]),
        ("u8", "uint8", [255], [256, -1]),
        ("i16", "int16", [-(2**15)], [2**15]),
        ("u16", "uint16", [2**16 - 1], [2**16]),
        ("i32", "int32", [-(2**31), np.uint64(5)], [2**31, np.float32(1), "1", None, np.array([1]), torch.tensor(1)]),
        ("u32", "uint32", [2**32 - 1], [2**32, np.int8(-1)]),
        ("i64", "int64", [-(2**63)], [2**63]),
        ("u64", "uint64", [2**64 - 1], [2**64, -1]),
        ("float", "float32", [0.5, 3, float("inf"), np.float16(2)], [1e39, 10**400, 1j, np.complex64(1), "1"]),
        ("double", "float64", [0.1, 1e300], [10**400]),
        ("bool", "bool", [True, False, 1, np.True_], [2, 0.5]),
        ("f16", "float16", [1.5, 65504], [1e5]),
        ("bf16", "bfloat16", [1.5, ml_dtypes.bfloat16(3)], [1e39]),
    ],
)
def test_a_number_is_converted_by_the_signature_if_it_fits(device, name, dtype, fitting, unfit):
    store, out = kernel(device, f"store_{name}"), device.zeros(1, dtype)
    for value in fitting:
        store(1, 1, (value, out))
        assert out.numpy()[0] == value
    for value in unfit:
        with pytest.raises(ArgumentError, match=f"kernel `store_{name}`: parameter 1 .*{dtype}") as raised:
            store(1, 1, (value, out))
        assert raised.value.kind == "ArgumentMismatch"


class Line(ctypes.Structure):
    _fields_ = (("slope", ctypes.c_float), ("intercept", ctypes.c_float))


@pytest.mark.parametrize(
    "line", [Line(2, 3), np.array((2, 3), "f4,f4")[()], np.float32([2, 3]).tobytes(), 2 + 3j], ids=type
)
@pytest.mark.parametrize(("shape", "dtype"), [(1, "f4,f4"), (1, "complex64"), ((1, 2), "float32")])
def test_structs(device, line, shape, dtype):
    out = device.zeros(shape, dtype)
    kernel(device, "apply").launch(1, line, out)
    assert out.view("float32").reshape(2).numpy().tolist() == [2, 3]


def test_vectors_null_pointers_grids_and_shared_arrays(device):
    y = device.zeros(4)
    kernel(device, "copy4").launch(1, device.upload([1, 2, 3, 4], "float32"), y)
    assert y.numpy().tolist() == [1, 2, 3, 4]

    out = device.zeros((2, 3), "uint32")
    kernel(device, "is_null")(1, 1, [None, out])
    assert out.numpy()[0, 0] == 1
    kernel(device, "number").launch((3, 2), out, 3, 2)
    assert out.numpy().tolist() == [[0, 1, 2], [10, 11, 12]]
    kernel(device, "reverse")((2,), (3,), (out, gpu_runtime.SharedArray(3)))
    assert out.numpy().tolist() == [[2, 1, 0], [12, 11, 10]]


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda k, d, y: k("saxpy").launch(4, 1, y, y), "ArgumentMismatch", "takes 4 arguments .* given 3"),
        (lambda k, d, y: k("saxpy").launch(4, 1, d.zeros(4, "int32"), y, 4), "ArgumentMismatch", "parameter 2 .*i32"),
        (lambda k, d, y: k("saxpy").launch(4, 1, d.zeros(4, "bool"), y, 4), "ArgumentMismatch", "parameter 2 .*bool"),
        (lambda k, d, y: k("saxpy").launch(4, 1, [1.0] * 4, y, 4), "ArgumentMismatch", "parameter 2 .*list"),
        (lambda k, d, y: k("saxpy").launch(4, 1, 4096, y, 4), "ArgumentMismatch", "parameter 2 .*int is not an array"),
        (lambda k, d, y: k("saxpy").launch(4, y, y, y, 4), "ArgumentMismatch", "parameter 1 .*Buffer"),
        (lambda k, d, y: k("copy4").launch(1, d.zeros(4, "int32"), y), "ArgumentMismatch", "parameter 1"),
        (lambda k, d, y: k("copy4").launch(1, d.zeros(3), y), "ArgumentMismatch", "parameter 1"),
        (lambda k, d, y: k("store_f16").launch(1, 1, d.zeros(1, "bfloat16")), "ArgumentMismatch", "parameter 2"),
        (lambda k, d, y: k("apply").launch(1, 1j, y), "ArgumentMismatch", "parameter 2"),
        (lambda k, d, y: k("apply").launch(1, b"123", y.view("complex64")), "ArgumentMismatch", "parameter 1"),
        (lambda k, d, y: k("apply").launch(1, 1.0, y.view("complex64")), "ArgumentMismatch", "parameter 1"),
        (lambda k, d, y: k("reverse").launch(1, y.view("uint32"), 4), "ArgumentMismatch", "parameter 2 .*SharedArray"),
        (lambda k, d, y: k("saxpy").launch(-1, 1, y, y, 4), "InvalidGrid", "`length` is -1"),
        (lambda k, d, y: k("saxpy")(1, 1 << 20, (1, y, y, 4)), "InvalidGrid", "items in a group"),
    ],
)
def test_a_bad_launch_names_its_cause_and_does_not_run(device, call, kind, text):
    y = device.upload([1, 2, 3, 4], "float32")
    with pytest.raises(ArgumentError, match=text) as raised:
        call(functools.partial(kernel, device), device, y)
    assert raised.value.kind == kind
    assert y.numpy().tolist() == [1, 2, 3, 4]


def test_host_memory_is_refused_on_any_other_device(device, host):
    if device == host:
        pytest.skip("the host takes it")
    for x in (np.ones(4, "f4"), torch.ones(4), host.zeros(4)):
        with pytest.raises(ArgumentError, match="parameter 2 .* is on host") as raised:
            kernel(device, "saxpy").launch(4, 1, x, device.zeros(4), 4)
        assert raised.value.kind == "WrongDevice"


@pytest.mark.parametrize(
    "ones", [functools.partial(np.ones, dtype="f4"), torch.ones, lambda n: torch.nn.Parameter(torch.ones(n))]
)
def test_the_host_works_in_place_and_has_finished_when_it_returns(host, ones):
    saxpy, x, y = kernel(host, "saxpy"), ones(6), ones(6)
    stall(host, 0.2)
    saxpy.launch(4, 2, x[:4], y[1:5], 4)
    assert y.tolist() == [1, 3, 3, 3, 3, 1]


@pytest.mark.parametrize(
    ("y", "text"),
    [
        (np.zeros(8, "f4")[::2], "not contiguous"),
        (np.zeros((2, 2), "f4").T, "not contiguous"),
        (torch.zeros(8)[::2], "not contiguous"),
        (torch.zeros(1).expand(4), "not contiguous"),
        (np.frombuffer(bytes(16), "f4"), "read-only"),
        (np.zeros(4, ">f4"), "byte order"),
        (np.zeros(4), "f64"),
        (np.frombuffer(bytearray(17), "f4", offset=1), "multiple of 4"),
        (torch.zeros(4, dtype=torch.complex64).conj(), "conjugate"),
        (torch.zeros(4, device="meta"), ""),
        (torch.zeros(4).to_sparse(), ""),
    ],
    ids=lambda it: it if isinstance(it, str) else type(it).__name__,
)
def test_an_unfit_array_names_its_parameter(host, y, text):
    read_only = np.frombuffer(bytes(16), "f4")
    with pytest.raises(ArgumentError, match=f"kernel `saxpy`: parameter 3.*{text}"):
        kernel(host, "saxpy").launch(4, 1, read_only, y, 4)


def test_a_file_with_macros_and_headers(device, tmp_path):
    (tmp_path / "near.h").write_text("#define NEAR 100")
    path = tmp_path / "my kernel.c"
    text = '#include "near.h"\r\n#include "given.h"\r\nKERNEL void k(GLOBAL T* out) { *out = NEAR + GIVEN + ON; }'
    path.write_text(text, encoding="utf-8-sig")
    module = device.compile(path, defines={"T": "i32", "ON": True}, headers={"given.h": "#define GIVEN 20"})
    out = device.zeros(1, "int32")
    module.kernel("k")(1, 1, [out])
    assert (module.kernel_names, out.numpy()[0]) == (["k"], 121)


def test_compile_errors(host, tmp_path):
    with pytest.raises(gpu_runtime.CompileError, match="undeclared_name"):
        host.compile("KERNEL void k() { undeclared_name; }")
    with pytest.raises(OSError, match="missing.c"):
        host.compile(tmp_path / "missing.c")
    with pytest.raises(ArgumentError, match="`language`"):
        host.compile("", language="metal")
    with pytest.raises(gpu_runtime.Error, match="saxpy") as raised:
        kernel(host, "daxpy")
    assert raised.value.kind == "NotFound"
