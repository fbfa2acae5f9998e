"""Ordinary uses of PyTorch, which compare.py runs with and without `gpu-runtime run`.

It reads lines of `WORK BYTES CHECK`, and answers each with the seconds and a digest of the result.
The argument is a folder for files, which all the copies of this program share.
"""

import functools
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

FOLDER = Path(sys.argv[1])
Tensors = Iterable[torch.Tensor]


@functools.cache
def on_host(size: int) -> torch.Tensor:
    return torch.randint(256, (size,), dtype=torch.uint8, generator=torch.Generator().manual_seed(size))


@functools.cache
def on_device(size: int) -> torch.Tensor:
    return on_host(size).cuda()


@functools.cache
def in_file(size: int) -> str:
    path = FOLDER / f"{size}.bin"
    if not path.exists():
        on_host(size).numpy().tofile(path)
    return str(path)


@functools.cache
def model_folder() -> Path:
    """Returns the folder of a Llama with 1.26 billion random parameters, which the first caller writes."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    folder = FOLDER / "llama"
    if not folder.exists():
        config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=22, num_attention_heads=32)
        with torch.device("cuda"):
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def from_pretrained(_: int) -> Tensors:
    from transformers import AutoModelForCausalLM

    return list(AutoModelForCausalLM.from_pretrained(model_folder(), device_map="cuda").parameters())


@functools.cache
def weights(size: int) -> list[torch.Tensor]:
    """Returns about `size` bytes in tensors of 8 and 22 MiB, as in the Llama's layers."""
    torch.manual_seed(0)
    layer = [(2048, 2048)] * 4 + [(5632, 2048)] * 3
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in layer * (size // (98 << 20))]


def save(size: int) -> Iterable[Path]:
    path = FOLDER / "saved.pt"
    torch.save(weights(size), path)
    return [path]


class Images:
    """Random images. Making one takes a little CPU time, as decoding would."""

    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.rand(3, 224, 224, generator=torch.Generator().manual_seed(index)), index % 10


@functools.cache
def training(size: int, pins: bool) -> tuple[Any, Any, Any]:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    layers = [torch.nn.Conv2d(3, 32, 7, 4), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(32 * 55 * 55, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    loader = torch.utils.data.DataLoader(Images(), size // (3 * 224 * 224 * 4), num_workers=4, pin_memory=pins)
    return model, torch.optim.SGD(model.parameters(), 1e-4), iter(loader)


def train(size: int, pins: bool) -> Tensors:
    """Takes 24 steps, with batches of about `size` bytes. That is three times what the workers prepare in advance."""
    model, optimiser, batches = training(size, pins)
    for _ in range(24):
        images, labels = next(batches)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images.cuda(non_blocking=pins)), labels.cuda()).backward()
        optimiser.step()
    return list(model.parameters())


WORKS: dict[str, Callable[[int], Iterable[Any]]] = {
    "cuda": lambda size: [on_host(size).cuda()],
    "cpu": lambda size: [on_device(size).cpu()],
    "pin": lambda size: [on_host(size).pin_memory().cuda(non_blocking=True)],
    "compute-then-cuda": lambda size: [on_host(size).add(1).cuda()],
    "map-then-cuda": lambda size: [torch.from_file(in_file(size), size=size, dtype=torch.uint8).cuda()],
    "from_pretrained": from_pretrained,
    "save": save,
    "train": lambda size: train(size, pins=False),
    "train-pinned": lambda size: train(size, pins=True),
}


def digest(result: Any) -> int:
    """Hashes a tensor where it is, or the tensors in a file."""
    if isinstance(result, Path):
        return hash(tuple(map(digest, torch.load(result, map_location="cpu"))))
    data = result.detach().flatten().view(torch.uint8)
    if not data.is_cuda:
        return zlib.crc32(data.numpy())
    return int((data * torch.arange(1, len(data) + 1, device="cuda")).sum())


def main() -> None:
    for line in sys.stdin:
        work, size, checks = line.split()
        torch.cuda.synchronize()
        start = time.perf_counter()
        results = WORKS[work](int(size))
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        checksum = hash(tuple(map(digest, results))) if checks == "1" else 0
        for result in results:
            if isinstance(result, Path):
                result.unlink()
        results = result = ()
        print(seconds, checksum, flush=True)


if __name__ == "__main__":
    main()
