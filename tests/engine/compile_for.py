"""Compile the kernels for GPUs that are not here: `python -m tests.engine.compile_for 86 120`.

Runs the tuned path's own launch code at the widths of InternVL2-8B and Qwen3.5-9B with the launches taken out, and
prints each card's kernels with their shared memory as JSON.
"""

import json
import sys
from dataclasses import replace
from unittest.mock import patch

import torch
import triton
from PIL import Image
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tests.engine import random_decoder
from vlmchat.core.sampling import Sampling
from vlmchat.engine.decoding.sampling import Draw, History
from vlmchat.engine.decoding.tuned import TunedPath
from vlmchat.engine.kernels import int8, resize
from vlmchat.engine.kernels.card import Card
from vlmchat.models.families.spec import DeltaSpec


class AbsentGpu:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability
        self.get_current_stream = lambda _: 0


def compile_for(capability, decoder):
    kernels, launch = {}, JITFunction.run

    def compile_only(function, *args, grid, warmup, **options):
        kernel = launch(function, *args, grid=grid, warmup=True, **options)
        kernels[kernel.hash] = kernel
        return kernel

    triton.runtime.driver.set_active(AbsentGpu(capability))
    path = TunedPath(decoder, 1024, 1)
    path.card = Card(capability, 48)
    with patch.object(JITFunction, "run", compile_only), patch.object(int8, "LEAST_WORK", 65 * 4096**2):
        logits = random_decoder.run(path, [(65, 64, 8)])
        path.sample(logits[:1], [Draw(0, Sampling(), 0.5)], History(1, decoder.spec.vocab, path.device))
        resize.resize(torch.zeros(8, 8, 3, dtype=torch.uint8), (4, 4), Image.Resampling.BICUBIC)
    return [[kernel.name, kernel.metadata.shared] for kernel in kernels.values()]


if __name__ == "__main__":
    shape = random_decoder.spec(hidden=4096, mlp=128, heads=32, kv_heads=8, head_dim=128, layers=2, vocab=512)
    hybrid = replace(shape, heads=16, kv_heads=4, head_dim=256, rope=random_decoder.spec(head_dim=256).rope)
    hybrid = replace(hybrid, qk_norm=True, output_gate=True, delta=DeltaSpec((0,), 16, 32, 128, 128))
    decoders = [random_decoder.decoder(each, "cpu", torch.bfloat16, 128) for each in (shape, hybrid)]
    print(
        json.dumps(
            {card: [kernel for each in decoders for kernel in compile_for(int(card), each)] for card in sys.argv[1:]}
        )
    )
