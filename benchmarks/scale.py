"""Full-size checkpoints with random weights on a GPU: how cost grows, and what other shapes and paths cost.

python -m benchmarks.scale growth [--model FOLDER]
python -m benchmarks.scale families
python -m benchmarks.scale untuned
"""

from __future__ import annotations

import argparse
import tempfile
from typing import Any
from unittest.mock import patch

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.checkpoints import write_random
from benchmarks.workload import Bench, Timed, loaded, photo, print_table, question, timed
from vlmchat.core.settings import Settings
from vlmchat.engine.release import release_memory
from vlmchat.images import Picture
from vlmchat.models import hardware, memory, numerics
from vlmchat.models.hardware import GIB

REPLY = 128
FAMILIES: tuple[tuple[str, bool, int, dict[str, Any]], ...] = (  # shape, stored as AWQ, detail, settings
    ("internvl2-8b", True, 12, {}),
    ("qwen2.5-vl-7b", True, 12, {}),
    ("phi-3.5-vision", False, 16, {}),
    ("phi-3.5-vision", False, 16, {"quantize": "nf4"}),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("growth", "families", "untuned"))
    parser.add_argument("--model", help="a Hub id or a folder, for growth and untuned")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.measure == "families":
            families(scratch)
        else:
            measure = growth if args.measure == "growth" else untuned
            measure(args.model or str(write_random("internvl2-8b", scratch)))


def growth(name: str) -> None:
    photos = [photo(seed, (896, 896)) for seed in range(20)]
    rows = []
    with loaded(name, context=32768) as bench:
        cases = [(f"{count} images of 5 tiles", photos[:count], 1) for count in (2, 5, 10, 20)]
        cases += [(f"2 images, then text to {total:,}", photos[:2], total - REPLY) for total in (8192, 16384, 32768)]
        for title, images, tokens in cases:
            turn, peak = one_turn(bench, images, tokens, 4)
            speed = [f"{turn.first_token_s * 1e3:,.0f}", f"{turn.done.tokens_per_s:.0f}"]
            rows.append([title, f"{turn.done.prompt_tokens:,}", *speed, f"{peak / GIB:.2f}"])
    print_table(["Prompt", "Tokens", "First token, ms", "Decode, tokens/s", "Peak, GiB"], rows)


def families(scratch: str) -> None:
    images, written, rows = [photo(1), photo(2, (1344, 1792))], {}, []
    for shape, awq, detail, settings in FAMILIES:
        if shape not in written:
            written[shape] = str(write_random(shape, f"{scratch}/{shape}", awq))
        release_memory()
        with loaded(written[shape], context=8192, **settings) as bench:
            turn, peak = one_turn(bench, images, 8192 - REPLY, detail)
            family, facts = bench.backend.prompter, bench.backend.describe()
            estimate = memory.estimate(family.checkpoint, family, hardware.detect(), Settings(**settings), 8192)
            error = bench.backend.check_kernels()
        speed = [f"{turn.first_token_s * 1e3:.0f}", f"{turn.done.tokens_per_s:.0f}"]
        sizes = [f"{peak / GIB:.2f}", f"{estimate.total / GIB:.2f} ({estimate.total / peak - 1:+.0%})"]
        rows.append([shape, facts["weights"], facts["kernels"] if error is None else f"{error:.1%}", *speed, *sizes])
    header = ["Shape", "Weights", "Tuned against plain", "First token, ms", "Decode, tokens/s", "Peak, GiB", "Estimate"]
    print_table(header, rows)


def untuned(name: str) -> None:
    """As on a card without Triton. A fast card then waits for Python, so the time that it is busy is given too."""
    images, rows = [photo(1), photo(2, (1344, 1792))], []
    for kernels in ("auto", "plain"):
        release_memory()
        with patch.object(numerics, "find_spec", lambda _: None), loaded(name, context=8192, kernels=kernels) as bench:
            turn, peak = one_turn(bench, images, 8192 - REPLY, 12)
            text = question(bench.chat(cold=False), 8192 - REPLY, images, detail=12)
            with profile(activities=[ProfilerActivity.CUDA]) as trace:
                steps = bench.chat(cold=False).ask(text, images, detail=12, max_tokens=8).completion_tokens
            busy = sum(event.self_device_time_total for event in trace.key_averages()) / steps / 1e3
            speed = [f"{turn.first_token_s * 1e3:,.0f}", f"{turn.done.tokens_per_s:.0f}", f"{busy:.1f}"]
            rows.append([bench.backend.describe()["kernels"], *speed, f"{peak / GIB:.2f}"])
    print_table(["Kernels", "First token, ms", "Decode, tokens/s", "GPU busy, ms a token", "Peak, GiB"], rows)


def one_turn(bench: Bench, images: list[Picture], tokens: int, detail: int) -> tuple[Timed, int]:
    """The second of two cold runs, and the peak of allocated memory."""
    text = question(bench.chat(), tokens, images, detail=detail)
    torch.cuda.reset_peak_memory_stats()
    timed(bench.chat(), text, images, detail=detail, max_tokens=1)
    return timed(bench.chat(), text, images, detail=detail, max_tokens=REPLY), torch.cuda.max_memory_allocated()


if __name__ == "__main__":
    main()
