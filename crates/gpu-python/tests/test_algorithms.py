"""Sums, scans, sorts and matrix products, against NumPy's."""

import numpy as np
import pytest
import torch

import gpu_runtime as gr
from gpu_runtime import ArgumentError

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32"])
def test_sums_and_scans_have_numpys_values_and_types(device, dtype):
    x = RANDOM.integers(0, 100, (300, 100)).astype(dtype)
    total = gr.sum(device.upload(x))
    assert total == x.sum() and type(total) is type(x.sum().item())
    totals = gr.cumsum(device.upload(x)).numpy()
    assert totals.dtype == x.cumsum().dtype and np.array_equal(totals, x.cumsum().reshape(x.shape))


def test_sorts(device):
    x = RANDOM.standard_normal((3, 5000), "f4")
    buffer = device.upload(x)
    assert np.array_equal(gr.sort(buffer).numpy(), np.sort(x)) and np.array_equal(buffer.numpy(), x)
    flat = buffer.reshape(-1)
    assert gr.sort(flat, descending=True, out=flat) is flat
    assert np.array_equal(flat.numpy(), np.sort(x, axis=None)[::-1])

    keys = x[0].round()
    sorted_keys, order = gr.sort_by_key(device.upload(keys + 9), device.upload(np.arange(5000)))
    assert np.array_equal(order.numpy(), np.argsort(keys, kind="stable"))
    assert np.array_equal(sorted_keys.numpy(), np.sort(keys + 9))


def test_products(device):
    a, b = (RANDOM.integers(-4, 5, shape).astype("f4") for shape in [(2, 5, 7), (7, 3)])
    assert np.array_equal(gr.gemm(device.upload(a), device.upload(b)).numpy(), a @ b)
    out = device.upload(np.ones((2, 3, 5), "f4"))
    gr.gemm(device.upload(b), device.upload(a), transpose_a=True, transpose_b=True, alpha=2, beta=3, out=out)
    assert np.array_equal(out.numpy(), 2 * b.T @ a.mT + 3)


def test_no_elements(device):
    empty = device.zeros((0, 4))
    assert gr.sum(empty) == 0 and gr.cumsum(empty).shape == gr.sort(empty).shape == (0, 4)
    assert gr.gemm(empty, empty, transpose_a=True).numpy().tolist() == [[0] * 4] * 4


def test_arrays_in_host_memory_run_on_the_host():
    x = np.array([3, 1, 2])
    out = np.zeros(3, "int64")
    assert gr.cumsum(x, exclusive=True, out=out) is out and out.tolist() == [0, 3, 4]
    assert gr.sum(np.int8([100, 100]), "int8") == -56
    assert gr.sum(torch.ones(5, dtype=torch.bfloat16)) == 5
    weights = torch.arange(6.0).reshape(2, 3)
    assert torch.equal(torch.from_dlpack(gr.gemm(weights, weights.T)), weights @ weights.T)
    assert np.array_equal(gr.gemm(weights.T, weights.T, transpose_a=True).numpy(), weights @ weights.T)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: gr.sum(x.astype("complex64")), "`x`: complex64"),
        (lambda x: gr.sum(x, "bool"), "`dtype`: bool"),
        (lambda x: gr.sum(x[:, 0]), "`x`.* not contiguous"),
        (lambda x: gr.cumsum(x, out=x), "shares memory"),
        (lambda x: gr.cumsum(x, out=x[0]), "`out`.* shape"),
        (lambda x: gr.sort(x, out=x.astype("f8")), "`out`.* holds float64"),
        (lambda x: gr.sort_by_key(x, x[0]), "`values`.* shape"),
        (lambda x: gr.gemm(x, x), r"\(2, 3\) cannot be multiplied"),
        (lambda x: gr.gemm(x[0], x), "`a`.* not a matrix"),
        (lambda x: gr.gemm(x, x.T.astype("f8")), "`b`.* holds float64"),
        (lambda x: gr.gemm(x.astype("i4"), x.T), "`a`.* int32"),
        (lambda x: gr.gemm(x, x.T, beta=1), "`beta`"),
    ],
)
def test_bad_input_names_the_argument(call, text):
    x = np.ones((2, 3), "f4")
    with pytest.raises(ArgumentError, match=text):
        call(x)
    assert (x == 1).all()
