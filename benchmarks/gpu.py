"""Speed and memory on one GPU, beside stock transformers and the card's bandwidth limit.

    python -m benchmarks.gpu [--model FOLDER] [--llama-bench PROGRAM] [--chart OUT.svg]

With no --model, a checkpoint of InternVL2-8B-AWQ's shape is written with random weights and loaded from disk.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import chart
from benchmarks.checkpoints import write_random
from benchmarks.llama_cpp import ON_GPU, Peer, write_gguf
from benchmarks.stock import MODES, load_stock, stock_inputs
from benchmarks.workload import SAMPLING, Bench, loaded, median, pass_ms, photo, print_table, question, timed
from vlmchat import LoadError
from vlmchat.core.plan import Plan
from vlmchat.engine.layers.linear import Linear
from vlmchat.engine.release import release_memory
from vlmchat.images import Picture
from vlmchat.models.families.base import Family
from vlmchat.models.hardware import GIB
from vlmchat.models.memory import PAGE

PROMPT, SHORT_PROMPT, FOLLOW_UP, CONTEXT, DETAIL, REPLY = 6716, 512, 32, 8192, 12, 256


@dataclass(frozen=True)
class Baseline:
    tokens_per_s: float
    first_token_s: float
    peak: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a Hub id or a folder")
    parser.add_argument("--stock", nargs="*", default=MODES, choices=MODES, help="the baselines to run")
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's, built for this card")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the decode speeds into this SVG file")
    args = parser.parse_args()
    images = [photo(1), photo(2)]
    bandwidth = measure_bandwidth()
    with tempfile.TemporaryDirectory() as scratch:
        name = args.model or str(write_random("internvl2-8b", scratch))
        release_memory()
        started = time.perf_counter()
        with loaded(name, context=CONTEXT) as bench:
            facts = ", ".join(bench.backend.describe().values())
            print(f"{facts}; torch {torch.__version__}; loaded in {time.perf_counter() - started:.0f} s\n")
            chat = bench.chat()
            text = question(chat, PROMPT, images, detail=DETAIL)
            family, plan = bench.backend.prompter, chat.budget(text, images, detail=DETAIL).plan
            decode, rows = measure_ours(bench, text, images, args.repeats)
            limit = bandwidth / bytes_read(bench, plan.prompt_tokens + REPLY // 2)
        stock = {}
        for mode in args.stock:
            try:
                stock[f"transformers, {mode}"] = measure_stock(name, mode, family, plan, images)
            except LoadError as error:
                print(f"No {mode} baseline: {error}")
            release_memory()
        peer = {}
        if args.llama_bench:
            gguf = write_gguf(family.decoder, Path(scratch, "peer.gguf"))
            llama = Peer(args.llama_bench, gguf, ON_GPU)
            peer["llama.cpp"] = llama.decode(plan.prompt_tokens, REPLY, 3)
            waited = f"{llama.prefill_s(plan.prompt_tokens, repeats=3) * 1e3:.0f}"
            rows.append([f"llama.cpp's decode at {plan.prompt_tokens:,} tokens, tokens/s", f"{peer['llama.cpp']:.0f}"])
            rows.append([f"The same at {SHORT_PROMPT}", f"{llama.decode(SHORT_PROMPT, REPLY, 3):.0f}"])
            rows.append(["Its first token, without the vision encoder, ms", waited])
            waited = f"{llama.prefill_s(FOLLOW_UP, plan.prompt_tokens, 3) * 1e3:.1f}"
            rows.append([f"Its first token of a {FOLLOW_UP}-token follow-up, ms", waited])
    print_table(["Measure", "Result"], rows)
    print_table(
        [f"At {plan.prompt_tokens:,} tokens", "Decode, tokens/s", "First token, ms", "Peak, GiB"],
        [[n, f"{b.tokens_per_s:.1f}", f"{b.first_token_s * 1e3:.0f}", f"{b.peak / GIB:.2f}"] for n, b in stock.items()]
        + [[f"limit: weights and cache read once at {bandwidth / 1e9:,.0f} GB/s", f"{limit:.0f}", "", ""]],
    )
    if args.chart:
        speeds = {name: baseline.tokens_per_s for name, baseline in stock.items()}
        bars = speeds | peer | {"vlmchat": decode, "bandwidth limit": limit}
        chart.write_bars(args.chart, f"Decode at {plan.prompt_tokens:,} tokens, tokens/s", bars, "vlmchat")


def measure_ours(bench: Bench, text: str, images: list[Picture], repeats: int) -> tuple[float, list[list[str]]]:
    """The decode speed, and the table's rows."""
    torch.cuda.reset_peak_memory_stats()
    chat = bench.chat()
    prompt = chat.budget(text, images, detail=DETAIL).prompt_tokens
    opening = timed(chat, text, images, detail=DETAIL, max_tokens=CONTEXT - prompt)
    peak, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()

    def cold(_: int) -> float:
        return timed(bench.chat(), text, images, detail=DETAIL, max_tokens=1).first_token_s

    def decode(_: int) -> float:
        return bench.chat(cold=False).ask(text, images, detail=DETAIL, max_tokens=REPLY).tokens_per_s

    def short_decode(index: int) -> float:
        chat = bench.chat()
        return chat.ask(question(chat, SHORT_PROMPT, seed=index), max_tokens=REPLY).tokens_per_s

    def follow_up(index: int) -> float:
        chat = bench.chat()
        first = chat.ask(text, images, detail=DETAIL, max_tokens=8)
        cached = first.prompt_tokens + first.completion_tokens - 1
        return timed(chat, question(chat, cached + FOLLOW_UP, seed=index), max_tokens=1).first_token_s

    def after_attaching(_: int) -> float:
        chat = bench.chat()
        chat.read_ahead(images, detail=DETAIL)
        bench.backend.engine.scheduler().wait_until_idle()
        return timed(chat, text, images, detail=DETAIL, max_tokens=1).first_token_s

    speed, (plain, checking) = median(decode, 3), pass_ms(bench, prompt)
    return speed, [
        [f"Decode at {prompt:,} tokens, tokens/s", f"{speed:.0f}"],
        [f"Decode at {SHORT_PROMPT} tokens, tokens/s", f"{median(short_decode, 3):.0f}"],
        ["A pass that checks 7 drafted tokens, against a plain step", f"{checking / plain:.2f}"],
        ["First token, two new images, ms", f"{median(cold, repeats) * 1e3:.0f}"],
        ["The same for the first request after loading, with resizing, ms", f"{opening.first_token_s * 1e3:.0f}"],
        [f"First token of a {FOLLOW_UP}-token follow-up, ms", f"{median(follow_up, repeats) * 1e3:.1f}"],
        ["First token after Send, images attached earlier, ms", f"{median(after_attaching, repeats) * 1e3:.1f}"],
        [f"8 streams at {SHORT_PROMPT} tokens, tokens/s in all", f"{median(lambda _: streams(bench, 8), 3):,.0f}"],
        [f"32 streams at {SHORT_PROMPT} tokens, tokens/s in all", f"{median(lambda _: streams(bench, 32), 3):,.0f}"],
        [f"Peak memory, one stream to {prompt + opening.done.completion_tokens:,} tokens, GiB", f"{peak / GIB:.2f}"],
        ["The same with what the allocator holds spare, GiB", f"{reserved / GIB:.2f}"],
        from_files(bench, repeats),
    ]


def streams(bench: Bench, count: int) -> float:
    """Tokens a second from sending to the last reply's end, with the prompts already cached."""
    texts = [question(bench.chat(), SHORT_PROMPT, seed=index) for index in range(count)]
    for text in texts:
        bench.chat(cold=False).ask(text, max_tokens=1)
    with ThreadPoolExecutor(count) as pool:
        started = time.perf_counter()
        replies = list(pool.map(lambda text: bench.chat(cold=False).ask(text, max_tokens=REPLY), texts))
    return sum(reply.completion_tokens for reply in replies) / (time.perf_counter() - started)


def from_files(bench: Bench, repeats: int) -> list[str]:
    """The row for three phone photos on disk, at auto detail. Each run has new ones, so nothing is cached."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        files = [f"{scratch}/{seed}.jpg" for seed in range(3 * repeats)]
        list(pool.map(lambda seed: photo(seed, (4032, 3024)).image.save(files[seed], quality=90), range(len(files))))
        turns = [timed(bench.chat(), "Describe them.", files[at::repeats], max_tokens=1) for at in range(repeats)]
    title = f"First token from three 12-megapixel JPEG files, {turns[0].done.prompt_tokens:,} tokens, ms"
    whole, reading = (
        median(lambda at: turns[at].first_token_s, repeats),
        median(lambda at: turns[at].planned_s, repeats),
    )
    return [title, f"{whole * 1e3:.0f}, of which {reading * 1e3:.0f} before any resizing"]


def measure_stock(name: str, mode: str, family: Family, plan: Plan, images: list[Picture]) -> Baseline:
    """`generate` on the same ids and tiles, already on the GPU, with the same sampling."""
    model = load_stock(name, mode)
    inputs = stock_inputs(model, name, family, plan, [picture.image for picture in images])
    options = {name: value for name, value in SAMPLING.items() if name != "seed"}

    def seconds(tokens: int) -> float:
        started = time.perf_counter()
        model.generate(**inputs, **options, do_sample=True, max_new_tokens=tokens, min_new_tokens=tokens).tolist()
        return time.perf_counter() - started

    seconds(2)
    torch.cuda.reset_peak_memory_stats()
    first = median(lambda _: seconds(1), 3)
    return Baseline(24 / (seconds(25) - first), first, torch.cuda.max_memory_allocated())


def measure_bandwidth() -> float:
    """Bytes a second, read and written, of a large copy on the device."""
    source = torch.randint(256, (GIB,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)

    def once(_: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(4):
            target.copy_(source)
        end.record()
        end.synchronize()
        return 8 * GIB / (start.elapsed_time(end) / 1e3)

    return median(once, 7)


def bytes_read(bench: Bench, tokens: int) -> int:
    """What one decode step cannot avoid reading: every linear layer, the head, and the cache."""
    engine = bench.backend.engine
    linears = [part for layer in engine.decoder.layers for part in vars(layer).values() if isinstance(part, Linear)]
    tensors = [t for linear in (*linears, engine.decoder.head) for t in vars(linear).values() if torch.is_tensor(t)]
    return sum(tensor.nbytes for tensor in tensors) + tokens * engine.page_bytes // PAGE


if __name__ == "__main__":
    main()
