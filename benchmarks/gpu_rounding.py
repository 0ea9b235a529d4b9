"""What a real 4-bit model loses when its prompts are multiplied in 8 bits: KL divergence, and the accuracy benchmark.

    python -m benchmarks.gpu_rounding AWQ [--original NAME]

AWQ is the folder that `vlmchat quantize` made from the original. Only large products take 8 bits by default, and
SmolVLM has none, so here every product of over 64 rows takes them, or none does. The divergence is from the original
in float32, over its replies to six photographs.
"""

from __future__ import annotations

import argparse
import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest.mock import patch

import torch
from PIL import Image

from benchmarks.accuracy.__main__ import read
from benchmarks.accuracy.documents import KINDS
from benchmarks.cpu_rounding import logprobs
from benchmarks.quantize import PHOTOGRAPHS
from benchmarks.workload import loaded, print_table
from vlmchat.core.sampling import Sampling
from vlmchat.engine.kernels import int8
from vlmchat.images import read_picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("awq")
    parser.add_argument("--original", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--count", type=int, default=40, help="documents of each kind")
    args = parser.parse_args()
    with loaded(args.original, device="cuda", dtype="float32", kernels="plain") as original:
        pictures = [read_picture(Image.fromarray(load())) for load in PHOTOGRAPHS]
        asked = [original.model.price.turn("Describe this image in detail.", [p], Sampling(32), 4) for p in pictures]
        pairs = [(request, original.model.answer(request).token_ids) for request in asked]
        exact = torch.cat([logprobs(original, *pair) for pair in pairs])
    rows, results = [], []
    with loaded(args.awq, device="cuda") as bench, ThreadPoolExecutor(6) as pool:
        for title, least_work in ("16 bits", math.inf), ("8 bits", 0):
            bench.backend.clear_caches()
            with patch.object(int8, "LEAST_WORK", least_work):
                results.append(torch.cat([logprobs(bench, *pair) for pair in pairs]))
                documents = (read(bench.model, kind, 0, i, ["auto"]) for kind, i in product(KINDS, range(args.count)))
                right = [reading.right for readings in pool.map(list, documents) for reading in readings]
            divergences = (divergence(other, results[-1]) for other in (exact, results[0]))
            rows.append([title, *divergences, f"{sum(right)} of {len(right)}"])
    print_table(["Products", "KL from the original", "KL from 16 bits", "Values right"], rows)


def divergence(reference: torch.Tensor, ours: torch.Tensor) -> str:
    return f"{(reference.exp() * (reference - ours)).sum(1).mean():.4f}"


if __name__ == "__main__":
    main()
