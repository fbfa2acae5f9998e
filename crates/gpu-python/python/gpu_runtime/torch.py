"""`load_file` and `save_file`, which replace those of `safetensors.torch`. On a GPU they are several times as fast."""

import itertools
import os
from collections.abc import Mapping

import torch

from ._errors import create
from ._native import _SafetensorsFile, _save_safetensors

__all__ = ["load_file", "save_file"]

_NAMES_IN_TORCH = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}
_DTYPES = {in_file: getattr(torch, name) for in_file, name in _NAMES_IN_TORCH.items() if hasattr(torch, name)}
_NAMES_IN_FILE = {dtype: in_file for in_file, dtype in _DTYPES.items()}
_MINIFLOATS = {dtype for dtype in _NAMES_IN_FILE if dtype.is_floating_point and dtype.itemsize == 1}


def load_file(
    filename: str | os.PathLike[str],
    device: str | int | torch.device = "cpu",
    *,
    backend: str = "mmap",
) -> dict[str, torch.Tensor]:
    """Loads a safetensors file, or the folder or the index of a sharded model, and returns its tensors by name.

    PyTorch allocates each tensor on `device`. They are all filled when this returns, and do not depend on the file.
    `backend` has no effect: it is accepted because safetensors has it.
    """
    file = _SafetensorsFile(filename)
    wanted = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    # PyTorch's ROCm build calls its GPUs "cuda" too. Any other kind of device is reached through the CPU.
    target = wanted if wanted.type == "cuda" else torch.device("cpu")
    tensors = {name: _allocate(filename, name, dtype, shape, target) for name, dtype, shape in file.entries()}
    file.read_into([(name, _exportable(tensor)) for name, tensor in tensors.items()])
    return tensors if target == wanted else {name: tensor.to(wanted) for name, tensor in tensors.items()}


def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
    *,
    sync: bool = False,
) -> None:
    """Saves tensors as a safetensors file. They may be on any devices, and must be contiguous and share no memory.

    The old file is replaced only when the new one is complete. With `sync`, it also waits until that is on the disk.
    """
    if not isinstance(tensors, Mapping):
        raise _invalid(f"`tensors` is a {type(tensors).__name__}, and must be a dict")
    for name, tensor in tensors.items():
        _check_savable(name, tensor)
    _check_apart(tensors)

    gpu = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), None)
    entries = []
    for name, tensor in tensors.items():
        dtype = _NAMES_IN_FILE[tensor.dtype]
        shape = list(tensor.shape)
        if dtype == "F4" and shape:
            shape[-1] *= 2
        plain = tensor.detach().resolve_conj().resolve_neg()
        entries.append(((name, dtype, shape), _exportable(plain if plain.device == gpu else plain.cpu())))
    _save_safetensors(filename, entries, dict(metadata or {}), sync)


def _allocate(
    filename: str | os.PathLike[str], name: str, dtype: str, shape: list[int], device: torch.device
) -> torch.Tensor:
    # One of PyTorch's elements holds two 4-bit floats.
    is_packed = dtype == "F4"
    if dtype not in _DTYPES or (is_packed and shape[-1] % 2):
        cause = f"PyTorch {torch.__version__} has no tensor of {dtype} with the shape {shape}"
        raise create("Unsupported", f"{os.fspath(filename)}: tensor `{name}`: {cause}", None, None, None)
    return torch.empty([*shape[:-1], shape[-1] // 2] if is_packed else shape, dtype=_DTYPES[dtype], device=device)


def _exportable(tensor: torch.Tensor) -> torch.Tensor:
    """A buffer cannot hold 4-bit floats, and older versions of PyTorch cannot export 8-bit ones."""
    return tensor.view(torch.uint8) if tensor.dtype in _MINIFLOATS else tensor


def _check_savable(name: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise _invalid(f"`{name}` is a {type(tensor).__name__}, and not a tensor")
    if tensor.layout != torch.strided:
        raise _invalid(f"tensor `{name}` is sparse", "call `to_dense` first")
    if not tensor.is_contiguous():
        raise _invalid(f"tensor `{name}` is not contiguous", "call `contiguous` first")
    if tensor.is_meta:
        raise _invalid(f"tensor `{name}` is on the meta device, and so has no data")
    if tensor.dtype not in _NAMES_IN_FILE:
        raise _invalid(f"tensor `{name}` holds {tensor.dtype}, which the format lacks")


def _check_apart(tensors: Mapping[str, torch.Tensor]) -> None:
    """Refuses what safetensors refuses. Tied weights would be loaded again as two separate tensors."""
    spans = sorted((str(it.device), it.data_ptr(), it.nbytes, name) for name, it in tensors.items() if it.numel())
    for (device, start, size, name), (next_device, next_start, _, next_name) in itertools.pairwise(spans):
        if device == next_device and next_start < start + size:
            raise _invalid(f"the tensors `{name}` and `{next_name}` share memory", "leave one out, or clone it")


def _invalid(cause: str, hint: str | None = None) -> Exception:
    return create("InvalidValue", f"{cause}\nhint: {hint}" if hint else cause, hint, None, None)
