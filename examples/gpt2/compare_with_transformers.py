"""Checks that gpt2 gives transformers' greedy tokens, and compares their speeds. It prints a Markdown table."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
import transformers

PROMPT = [464, 3139, 286, 4881, 318, 257, 1748, 326]


def save_random_model(folder: str) -> None:
    """Saves a model of GPT-2's size. Its weights are large enough that it does not just repeat one token."""
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(initializer_range=0.08))
    with torch.no_grad():
        for vector in (it for it in model.parameters() if it.dim() == 1):
            vector += 0.05 * torch.randn_like(vector)
    model.save_pretrained(folder)


def run_torch(model: Any, count: int) -> tuple[list[int], float]:
    """Returns the tokens, and how many after the first came each second. This plain loop is faster than `generate`."""
    tokens: list[int] = []
    latest = torch.tensor([PROMPT], device=model.device)
    cache = None
    started = 0.0
    with torch.inference_mode():
        while len(tokens) < count and model.config.eos_token_id not in tokens:
            output = model(latest, cache, use_cache=True)
            cache = output.past_key_values
            latest = output.logits[:, -1:].argmax(-1)
            tokens.append(latest.item())
            started = started or time.perf_counter()
    return tokens, (len(tokens) - 1) / (time.perf_counter() - started)


def run_ours(program: str, folder: str, device: str, count: int) -> tuple[list[int], float]:
    command = [program, folder, " ".join(map(str, PROMPT)), "--ids", f"--tokens={count}", f"--device={device}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return [int(it) for it in done.stdout.split()[len(PROMPT) :]], float(done.stderr.splitlines()[-1].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the gpt2 executable")
    parser.add_argument("devices", nargs="+", help="the devices to run it on")
    parser.add_argument("--folder", help="a Hugging Face folder; by default, a model with random weights")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or scratch
        if not options.folder:
            save_random_model(folder)
        model = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
        model = model.to("cuda" if torch.cuda.is_available() else "cpu")
        expected, _ = run_torch(model, options.tokens)
        theirs = statistics.median(run_torch(model, options.tokens)[1] for _ in range(options.rounds))
        print(f"{len(expected)} tokens, of which {len(set(expected))} are distinct.\n")
        print("| Device | Tokens a second | Eager PyTorch | Ratio |\n|--:|--:|--:|--:|")
        for device in options.devices:
            runs = [run_ours(options.program, folder, device, options.tokens) for _ in range(options.rounds)]
            for tokens, _ in runs:
                if tokens != expected:
                    sys.exit(f"on {device}, gpt2 gave {tokens}\nand transformers gave {expected}")
            ours = statistics.median(rate for _, rate in runs)
            print(f"| {device} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
