"""Writes the allocation logs that `gpu-bench traces` replays.

usage: traces.py FOLDER

Two are synthetic. The others are recorded from PyTorch as it trains a model, which needs a GPU and transformers.
"""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

KIB = 1 << 10


class Log:
    """An allocation log of device memory on one stream."""

    def __init__(self) -> None:
        self.lines = ["gpu-runtime allocation log 1"]

    def alloc(self, size: int) -> int:
        number = len(self.lines)
        self.lines.append(f"alloc {number} 1 device {size}")
        return number

    def free(self, number: int) -> None:
        self.lines.append(f"free {number}")


def regrown_cache() -> Log:
    """Each step replaces each of 64 buffers with one that is 16 KiB longer, as `torch.cat` does to a key-value cache."""
    log = Log()
    buffers = [log.alloc(16 * KIB) for _ in range(64)]
    for step in range(2, 1501):
        for index, old in enumerate(buffers):
            buffers[index] = log.alloc(step * 16 * KIB)
            log.free(old)
    return log


def varying_batches() -> Log:
    """Batches of up to 8,192 tokens pass through eight layers, and each leaves a result of 16 bytes a token."""
    log = Log()
    rng = random.Random(1)
    for _ in range(2000):
        tokens = 1 + int(rng.random() * 8192)
        hidden = log.alloc(tokens * 8 * KIB)
        for _ in range(8):
            wide = log.alloc(tokens * 32 * KIB)
            output = log.alloc(tokens * 8 * KIB)
            log.free(wide)
            log.free(hidden)
            hidden = output
        log.alloc(tokens * 16)
        log.free(hidden)
    return log


def record_training(make_model: Callable[[], Any], make_batch: Callable[[], dict[str, Any]]) -> Log:
    """Records 30 steps of AdamW with mixed precision, from before the model reaches the GPU."""
    import torch

    torch.cuda.memory._record_memory_history(context=None)
    model = make_model().cuda().train()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(30):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**make_batch()).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(enabled=None)

    log = Log()
    live: dict[int, int] = {}
    for event in events:
        if event["action"] == "alloc":
            live[event["addr"]] = log.alloc(event["size"])
        elif event["action"] == "free_requested" and event["addr"] in live:
            log.free(live.pop(event["addr"]))
    return log


def gpt2_training() -> Log:
    """GPT-2 on batches of eight sequences, which are padded to a length that changes with each batch."""
    import torch
    import transformers

    rng = random.Random(2)

    def batch() -> dict[str, Any]:
        tokens = torch.randint(50257, (8, 128 + int(rng.random() * 896)), device="cuda")
        return {"input_ids": tokens, "labels": tokens}

    return record_training(lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()), batch)


def resnet_training() -> Log:
    """ResNet-50 on batches of 64 images, all of one size."""
    import torch
    import transformers

    def batch() -> dict[str, Any]:
        images = torch.randn(64, 3, 224, 224, device="cuda")
        return {"pixel_values": images, "labels": torch.randint(1000, (64,), device="cuda")}

    config = transformers.ResNetConfig(num_labels=1000)
    return record_training(lambda: transformers.ResNetForImageClassification(config), batch)


def main() -> None:
    folder = Path(sys.argv[1])
    for trace in [regrown_cache, varying_batches, gpt2_training, resnet_training]:
        (folder / f"{trace.__name__}.log").write_text("\n".join(trace().lines) + "\n")


if __name__ == "__main__":
    main()
