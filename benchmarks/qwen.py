"""Qwen3.5's shapes in 4 bits with random weights, asked about three phone photos on a GPU with little memory free.

python -m benchmarks.qwen [--llama-bench PROGRAM] [--shapes qwen3.5-9b]
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.checkpoints import write_random
from benchmarks.llama_cpp import ON_GPU, Peer, write_gguf
from benchmarks.workload import Bench, loaded, median, mtp_ms, pass_ms, photo, print_table, timed
from vlmchat.engine.release import release_memory
from vlmchat.images import Picture
from vlmchat.models.hardware import GIB

FREE_GIB = {"qwen3.5-4b": 7.2, "qwen3.5-9b": 22, "qwen3.5-27b": 22}  # what an 8 GB or a 24 GB card leaves
REPLY = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", default=FREE_GIB, choices=FREE_GIB)
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's, built for this card")
    args = parser.parse_args()
    images = [photo(seed, (4032, 3024)) for seed in range(3)]
    for shape in args.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_random(shape, scratch)
            release_memory()
            surplus = max(0, torch.cuda.mem_get_info()[0] - int(FREE_GIB[shape] * GIB))
            taken = torch.empty(surplus, dtype=torch.uint8, device="cuda")
            with loaded(str(folder), speculation="on") as bench:
                spec, (depth, rows) = bench.backend.prompter.decoder, measure(bench, images)
            del taken
            release_memory()
            if args.llama_bench:
                llama = Peer(args.llama_bench, write_gguf(spec, Path(scratch, "peer.gguf")), ON_GPU)
                rows.append(["llama.cpp's decode after as many, tokens/s", f"{llama.decode(depth, REPLY, 3):.0f}"])
        print_table([f"{shape}, with {FREE_GIB[shape]} GiB free", "Result"], rows)


def measure(bench: Bench, images: list[Picture]) -> tuple[int, list[list[str]]]:
    """The prompt's length, and the table's rows. Only the decode speed is taken without drafts."""
    backend, scheduler = bench.backend, bench.backend.engine.scheduler()
    timed(bench.chat(), "Describe them.", images, max_tokens=8)
    chat = bench.chat()
    turn = timed(chat, "Describe them.", images, max_tokens=REPLY)

    def follow_up(index: int) -> float:
        scheduler.wait_until_idle()
        return timed(chat, f"Is {index} the brightest?", max_tokens=8).first_token_s

    def decode(_: int) -> float:
        return bench.chat(cold=False).ask("Describe them.", images, max_tokens=REPLY).tokens_per_s

    waited, depth, facts = median(follow_up, 5), turn.done.prompt_tokens, backend.describe()
    scheduler.limits = replace(scheduler.limits, speculation=False)
    speed, (plain, checking), error = median(decode, 3), pass_ms(bench, depth), backend.check_kernels()
    return depth, [
        ["Context", f"{backend.context:,}"],
        ["Tuned against plain", facts["kernels"] if error is None else f"{error:.1%}"],
        [f"First token after {depth:,}, ms", f"{turn.first_token_s * 1e3:.0f}"],
        ["First token of a follow-up, ms", f"{waited * 1e3:.1f}"],
        ["Decode, tokens/s", f"{speed:.0f}"],
        ["A pass that checks 7 drafted tokens, against a plain step", f"{checking / plain:.2f}"],
        [
            "A token from the MTP head, against a plain step",
            f"{mtp_ms(bench, depth) / plain:.2f}" if backend.engine.has_mtp else facts["drafts"],
        ],
    ]


if __name__ == "__main__":
    main()
