"""The engine as a backend sees it: loaded weights, and the worker that serves them."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from PIL import Image

from vlmchat.core.errors import LoadError
from vlmchat.core.events import OnProgress, Progress
from vlmchat.core.messages import PixelSource
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.engine.cache.features import FeatureCache, Preprocess
from vlmchat.engine.cache.kv_cache import PAGE, pages_for
from vlmchat.engine.decoding.compiled import CompiledPath
from vlmchat.engine.decoding.outlines import Outlines
from vlmchat.engine.decoding.plain import PlainPath
from vlmchat.engine.decoding.probes import error_against_plain
from vlmchat.engine.decoding.request import EngineRequest, Priority
from vlmchat.engine.decoding.runner import ChunkSize, Runner
from vlmchat.engine.decoding.scheduler import Limits, Scheduler
from vlmchat.engine.failures import is_out_of_memory
from vlmchat.engine.kernels import cpu
from vlmchat.engine.layers.cuda_linear import Cuda4
from vlmchat.engine.layers.linear import NF4, Dense, Int4
from vlmchat.engine.layers.mps_linear import Mps4
from vlmchat.engine.loading.model import load_model
from vlmchat.engine.loading.mtp import load_mtp
from vlmchat.engine.loading.weights import Weights
from vlmchat.engine.placement import Placement
from vlmchat.engine.release import release_memory, trim_heap
from vlmchat.models import numerics
from vlmchat.models.families.base import Family
from vlmchat.models.memory import CPU_CHUNK, GPU_CHUNK, SNAPSHOTS, STATES_A_REQUEST

CACHED_CONTEXTS = 4  # prefixes are kept up to this many contexts' worth, where memory allows
CACHED_FEATURE_CONTEXTS = 2
METAL_FAILED = "torch's Metal kernel failed its trial on these 4-bit weights, so a 16-bit model would be quicker"
MOST_SNAPSHOTS = 32


class Engine:
    def __init__(
        self, family: Family, folder: Path, where: Placement, context: int, working_bytes: int, on_progress: OnProgress
    ) -> None:
        self.family, self.where, self.context, self._working_bytes = family, where, context, working_bytes
        self.why_plain = where.why_plain
        self.slots = 1 if where.deferred else 32 if where.tuned else 8
        self._scheduler: Scheduler | None = None
        self._process = 0
        self.has_mtp = False
        self._starting = threading.Lock()
        try:
            self._load(folder, on_progress)
            if where.metal and isinstance(self.decoder.layers[0].down, Int4):
                self.why_plain = METAL_FAILED
            if where.cpu_kernels:
                cpu.release_threads()  # from here on, the worker does the arithmetic
                trim_heap()
            if not where.deferred:
                on_progress(Progress("loading", "preparing the GPU kernels" if where.tuned else "starting"))
                self.scheduler()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise LoadError(
                f"Memory ran out while loading {family.checkpoint.name} on {where.device.type}. Close other "
                "programs, or choose an AWQ or smaller model, --quantize nf4, or --remote."
            ) from None

    def scheduler(self) -> Scheduler:
        """This process's worker. A ZeroGPU request runs in a fork, which has the weights but no threads."""
        with self._starting:
            if self._scheduler is None or self._process != os.getpid():
                outlines = Outlines(self.family.tokenizer.spell)
                self._scheduler, self._process = Scheduler(self._start, self.family.stop_ids, outlines), os.getpid()
            return self._scheduler

    def read_ahead(self, plan: Plan, pixels: PixelSource) -> None:
        """Resize the newest images now, and when idle run the plan as far as the last of them."""
        scheduler, end = self.scheduler(), sum(plan.images[-1].slots[-1])
        for image in plan.images[-2:]:
            scheduler.runner.features.prepare(image, pixels)
        self.read_when_idle(replace(plan, token_ids=plan.token_ids[:end], prompt_tokens=end, opening=0), pixels)

    def read_when_idle(self, plan: Plan, pixels: PixelSource) -> None:
        self.scheduler().submit(EngineRequest(plan, pixels, Sampling(max_tokens=1), Priority.IDLE, lambda *_: None))

    def describe(self) -> dict[str, str]:
        linear = self.decoder.layers[-1].down
        kernels = f"plain PyTorch, because {self.why_plain}" if self.why_plain else "Triton kernels and CUDA graphs"
        if isinstance(linear, Cuda4):
            kernels = f"bitsandbytes' kernel for short passes, because {self.why_plain}"
        elif isinstance(linear, Mps4):
            kernels = "torch's Metal kernel for short passes"
        elif self.where.cpu_kernels:
            kernels = "compiled AVX2 kernels" if cpu.library() else f"PyTorch's own, because {cpu.why_missing()}"
        weights = "unquantized" if isinstance(linear, Dense) else "NF4" if isinstance(linear, NF4) else self._packing
        dtype = str(self.where.dtype).removeprefix("torch.")
        return {"weights": weights, "dtype": dtype, "kernels": kernels, "drafts": self._drafts}

    def spare_bytes(self) -> int:
        """What requests may take, counting what the caches would give up."""
        cached = 0
        if self._scheduler:
            runner = self._scheduler.runner
            cached = runner.prefixes.pages * self.page_bytes + len(runner.snapshots) * runner.spec.state_bytes
        if self.where.device.type != "cuda":
            return psutil.virtual_memory().available + cached
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated() + cached

    @property
    def page_bytes(self) -> int:
        """With the MTP head's page for the same tokens."""
        spec = self.family.decoder
        return (
            (spec.attention_layers + self.has_mtp)
            * 2
            * spec.kv_heads
            * PAGE
            * spec.head_dim
            * self.where.dtype.itemsize
        )

    def close(self) -> None:
        if self._scheduler and self._process == os.getpid():
            self._scheduler.close()
            self._scheduler.runner.features.close()
            del self._scheduler.runner
        del self.decoder, self.tower
        release_memory()

    def _load(self, folder: Path, on_progress: OnProgress) -> None:
        weights = Weights(folder, self.family.checkpoint.quantization, mapped=self.where.cpu_kernels)
        self._packing = "GPTQ 4-bit" if weights.scheme and weights.scheme.layout.startswith("gptq") else "AWQ 4-bit"

        def report(_: int) -> None:
            on_progress(Progress("loading", "reading the weights", weights.fraction_read))

        self.decoder, self.tower = load_model(self.family, weights, self.where, report)
        self._drafts = self._prepare_drafts(weights)

    def _prepare_drafts(self, weights: Weights) -> str:
        """Load the MTP head if it can be used, and say where drafts will come from."""
        if not self.where.speculation:
            return "none, because speculation is off"
        if self.where.deferred:
            return "none on ZeroGPU"
        if self.decoder.layers[-1].down.ROW_COST >= 1:
            return "none, because these kernels read the weights again for each row"
        names = self.family.decoder_names(weights.names)
        if names.mtp is None or self.decoder.spec.delta is None:  # the head resumes from snapshots
            return "n-grams"
        try:
            self.decoder = replace(self.decoder, mtp=load_mtp(self.decoder, names, weights, self.where))
        except LoadError as error:
            return f"n-grams, but no MTP head ({error})"
        self.has_mtp = True
        return "n-grams and the MTP head"

    def _start(self) -> tuple[Runner, Limits]:
        compiled = self.where.cpu_kernels and CompiledPath.suits(self.decoder)
        path = CompiledPath(self.decoder) if compiled else PlainPath(self.decoder)
        large, small = ChunkSize(CPU_CHUNK, 1), ChunkSize(128, 1)
        if self.where.device.type == "cuda":
            # cuDNN's attention builds a new plan for each length, which takes longer than the attention itself.
            torch.backends.cuda.enable_cudnn_sdp(False)
            release_memory()
            path = self._tuned_path() or path
            large, small = ChunkSize(1024 if self.why_plain else GPU_CHUNK, 13), ChunkSize(512, 4)
            self._warm_tower()
        features = FeatureCache(self._preprocessor(), self.tower, CACHED_FEATURE_CONTEXTS * self.context)
        spare, state = max(0, self.spare_bytes() - self._working_bytes) * 9 // 10, self.family.decoder.state_bytes
        snapshots = min(max(spare // 4 // state, SNAPSHOTS), MOST_SNAPSHOTS) if state else 0
        runner = Runner(path, features, self.slots, snapshots)
        pages = max(0, spare - snapshots * state) // self.page_bytes
        cached = min(CACHED_CONTEXTS * pages_for(self.context), pages)
        state_pages = -(-STATES_A_REQUEST * state // self.page_bytes)
        return runner, Limits(self.slots, pages, cached, large, small, state_pages, self.where.speculation)

    def _tuned_path(self) -> PlainPath | None:
        if self.why_plain:
            return None
        try:
            from vlmchat.engine.decoding.tuned import TunedPath

            path = TunedPath(self.decoder, self.context, self.slots)
            # The kernels hold PTX of our own, and have run on few of the cards and releases of Triton that they meet.
            if (off := error_against_plain(path)) <= numerics.KERNEL_TOLERANCE:
                return path
            self.why_plain = f"the tuned kernels failed their trial (their logits were {off:.0%} off)"
            return None
        except Exception as error:  # most often, Python's headers are missing
            if is_out_of_memory(error):
                raise
            self.why_plain = f"the tuned kernels could not be built ({type(error).__name__}: {str(error)[:300]})"
            return None

    def _preprocessor(self) -> Preprocess:
        if self.why_plain or self.where.deferred:  # on ZeroGPU, compiling its kernel would cost more than it saves
            return self.family.preprocess
        from vlmchat.engine.vision.gpu_resize import GpuPreprocessor

        on_gpu = GpuPreprocessor(self.family, self.where.device)
        return on_gpu if on_gpu.agrees_with_pillow() else self.family.preprocess

    def _warm_tower(self) -> None:
        """Load the tower's GPU code now, and not during the first reply."""
        layout = self.family.layout(896, 448, self.family.details[min(1, len(self.family.details) - 1)])
        for _ in self.tower.encode(self.family.preprocess(Image.new("RGB", (896, 448)), layout), layout, 13):
            pass
