"""Every card that users own either has kernels that compile and fit it, or is told why it takes the plain path."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from vlmchat.core.settings import Settings
from vlmchat.engine.placement import place
from vlmchat.models.hardware import Machine

pytest.importorskip("triton")

SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # for one block, from NVIDIA's programming guide
KERNELS = "_embed _add_norm _silu_multiply _unpack _multiply _rotate_and_store _attend _merge _score _draw"
KERNELS += " _convolve _recur _recur_in_chunks _gate_norm _gate"
KERNELS += " _product _add_product _rotated_product _divide _mix_inputs _mix_weights _multiply_bytes _resample"


def card(capability):
    return Machine("cuda", "A card", 2**34, 2**34, divmod(capability, 10), zero_gpu=True)


@pytest.fixture(scope="module")
def compiled():
    """In a process of its own, because this one may have Triton's interpreter switched on."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.engine.compile_for", *map(str, SHARED_KIB)]
    result = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_kernels_compile_and_fit_shared_memory(compiled, capability):
    assert place(card(capability), Settings()).tuned
    kernels = compiled[str(capability)]
    assert {name for name, _ in kernels} == set(KERNELS.split())
    assert max(shared for _, shared in kernels) <= SHARED_KIB[capability] * 1024


def test_turing_takes_the_plain_path_in_float16_and_says_why():
    where = place(card(75), Settings())
    assert not where.tuned and "Ampere" in where.why_plain and str(where.dtype) == "torch.float16"
