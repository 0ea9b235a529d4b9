"""The generic backend: requests in, transformers' `generate` in a thread of its own, deltas out."""

from __future__ import annotations

import queue
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch

from vlmchat.backends.base import Backend, Headroom, Request, Usage
from vlmchat.backends.generic import formats, loading
from vlmchat.backends.generic.decoding import Sampler, TextStream, run
from vlmchat.backends.generic.lock import PriorityLock, Stopped
from vlmchat.backends.generic.prompter import ProcessorPrompter
from vlmchat.backends.generic.scoring import score_choices
from vlmchat.backends.generic.vocabulary import vocabulary_of
from vlmchat.backends.spellings import Endings
from vlmchat.core.errors import LoadError
from vlmchat.core.events import Delta, OnProgress, Progress, TokenLogprob
from vlmchat.core.settings import Settings
from vlmchat.engine.failures import explain, is_out_of_memory
from vlmchat.engine.release import release_memory
from vlmchat.models import families, memory, numerics
from vlmchat.models.checkpoint import Checkpoint
from vlmchat.models.families.base import Family
from vlmchat.models.hardware import Machine
from vlmchat.structured.matcher import Vocabulary

_IMPOSSIBLE = -9999.0  # the log-probability of a token that the model rules out, since JSON has no infinity


class GenericBackend(Backend):
    prompter: ProcessorPrompter

    def __init__(self, checkpoint: Checkpoint, machine: Machine, settings: Settings) -> None:
        self._checkpoint, self._machine, self._settings = checkpoint, machine, settings
        self.name = checkpoint.name
        try:
            self._config, processor = loading.open_processor(checkpoint, machine)
            self._family = _known_family(checkpoint)
            self.prompter = ProcessorPrompter(processor, self._config, self._family)
        except LoadError:
            raise
        except Exception as error:
            raise LoadError(f"transformers cannot prepare prompts for {self.name}: {error}") from error
        self.context = settings.context or self.prompter.context
        if self.context > self.prompter.context:
            self.notes = (
                f"The model was trained on {self.prompter.context:,} tokens. Past that, its answers get worse.",
            )
        self.slow = machine.kind == "cpu"
        self.stop_ids = self._family.stop_ids if self._family else self._find_stop_ids()
        self._vocabulary: Vocabulary | None = None
        if not (self.prompter.tokenizer.is_fast and self.stop_ids):
            self.unsupported = {"schema": f"{self.name} needs a tokenizer.json and a stop token for that."}
        self._model_lock = PriorityLock()
        self._model: Any = None
        self._closed = False
        self._weights: int | None = None  # their bytes once loaded

    def check_weights(self) -> None:
        formats.config_to_load(self._checkpoint, self._config, self._machine, self._settings)
        self._checkpoint.check_weights()

    def check_loadable(self) -> None:
        self._fitting_config()

    def _fitting_config(self) -> Any:
        """The config to load with, once it is known that its format runs here and its weights fit."""
        checkpoint, machine, settings = self._checkpoint, self._machine, self._settings
        config = formats.config_to_load(checkpoint, self._config, machine, settings)
        self._weights = loading.loaded_bytes(checkpoint, config, machine, settings)
        try:
            loading.check_memory(checkpoint, self._family, machine, settings, self.context, self._weights)
        except LoadError as error:
            if note := self._expansion_note(config):
                raise LoadError(f"{note} {error}") from None
            raise
        return config

    def _expansion_note(self, config: Any) -> str:
        if not self._checkpoint.quantization or formats.stays_packed(config):
            return ""
        dtype = numerics.dtype_name(self._machine, self._settings)
        return f"The quantized weights are expanded to {dtype} as they load, so they save no memory here."

    def load(self, on_progress: OnProgress) -> None:
        checkpoint, machine, settings = self._checkpoint, self._machine, self._settings
        config = self._fitting_config()
        folder = checkpoint.download(on_progress)
        on_progress(Progress("loading", "Loading the weights with transformers"))
        model = loading.load_model(self.name, folder, config, machine, settings)
        for layers in model.modules():
            if isinstance(layers, torch.nn.ModuleList):
                for layer in layers.children():  # so that Stop need not wait for the end of a long prefill
                    layer.register_forward_pre_hook(self._model_lock.check)
        if "schema" not in self.unsupported:
            size = self._config.get_text_config().vocab_size
            self._vocabulary = vocabulary_of(self.prompter.tokenizer, size, self.stop_ids)
        if note := self._expansion_note(config):
            self.notes += (note,)
        self._model = model

    def generate(self, request: Request) -> Generator[Delta | Usage, None, None]:
        events: queue.SimpleQueue[Delta | Usage | Exception] = queue.SimpleQueue()
        abandoned = threading.Event()

        def work() -> None:
            try:
                with self._holding_model(request, abandoned):
                    ending = self._reply(request, events.put)
                events.put(ending)
            except Stopped:
                events.put(Usage(finish_reason="cancelled"))
            except Exception as error:
                events.put(error)

        worker = threading.Thread(target=work, name="vlmchat-generic", daemon=True)
        worker.start()
        try:
            while True:
                event = events.get()
                if isinstance(event, Exception):
                    raise event
                yield event
                if isinstance(event, Usage) and event.finish_reason:
                    return
        finally:
            abandoned.set()
            if worker is not threading.current_thread():  # the collector may close a generator from any thread
                worker.join()

    def score(self, request: Request, choices: Sequence[str]) -> list[float]:
        def one_pass(count: int, step: Callable[[torch.Tensor], int]) -> None:
            with self._holding_model(request, threading.Event()):  # let go after each, so that chats come between
                run(self._model, inputs, count, step)

        try:
            with self._holding_model(request, threading.Event()):
                inputs = self.prompter.inputs(request.plan, request.pixels)
            return score_choices(one_pass, choices, self.prompter.reply_ids, self._endings)
        except Stopped:
            return [0.0] * len(choices)

    def memory(self, tokens: int) -> Headroom | None:
        estimate = memory.estimate(self._checkpoint, self._family, self._machine, self._settings, tokens, self._weights)
        spare = self._machine.free_memory - estimate.weights
        return Headroom(estimate.cache + estimate.working, spare) if spare > 0 else None  # else it spans devices

    def describe(self) -> dict[str, str]:
        stored = (self._checkpoint.quantization or {}).get("quant_method", "unquantized")
        facts = {
            "backend": "generic",
            "device": self._machine.name,
            "dtype": numerics.dtype_name(self._machine, self._settings),
            "weights": self._settings.quantize or stored,
            "kernels": "transformers' own, because the generic backend runs its generate",
        }
        if places := getattr(self._model, "hf_device_map", None):
            facts["placement"] = ", ".join(sorted(set(map(str, places.values()))))
        return facts

    def close(self) -> None:
        self._closed = True
        with self._model_lock.hold(False, lambda: False):
            self._model = None
            release_memory()

    @contextmanager
    def _holding_model(self, request: Request, abandoned: threading.Event) -> Iterator[None]:
        """Hold the model for one request, and convert whatever it raises into a `VlmchatError`."""

        def cancelled() -> bool:
            return request.cancel.is_set() or abandoned.is_set() or self._closed

        with self._model_lock.hold(request.background, cancelled):
            try:
                yield
            except Stopped:
                raise
            except Exception as error:
                failure = explain(error)
                traceback.clear_frames(error.__traceback__)  # they hold the request's tensors
                if is_out_of_memory(error):
                    release_memory()
                raise failure from None

    def _reply(self, request: Request, emit: Callable[[Delta | Usage], None]) -> Usage:
        inputs = self.prompter.inputs(request.plan, request.pixels)
        prompt_ids = inputs["input_ids"][0].tolist()
        emit(Usage(prompt_tokens=len(prompt_ids), cached_tokens=0))
        vocabulary = self._vocabulary
        matcher = vocabulary.matcher(request.sampling, request.plan) if vocabulary else None
        sampler = Sampler(request.sampling, set(prompt_ids) - {self.prompter.image_token_id}, matcher)
        stream = TextStream(self.prompter.tokenizer)
        ending = Usage(finish_reason="length")

        def step(logits: torch.Tensor) -> int | None:
            nonlocal ending
            self._model_lock.check()
            token = sampler.pick(logits)
            scored = (_scored(vocabulary, logits, token, request.sampling.top_logprobs),) if vocabulary else ()
            if token in self.stop_ids:
                ending = Usage(finish_reason="stop", stop_token=next(iter(scored), None))
                return None
            emit(Delta(stream.push(token), (token,), logprobs=scored))
            return token

        run(self._model, inputs, request.sampling.max_tokens, step)
        return ending

    @cached_property
    def _endings(self) -> Endings:
        """Each token is decoded after a letter, because a tokenizer may drop a leading space."""
        tokenizer = self.prompter.tokenizer
        letter = tokenizer.encode("a", add_special_tokens=False)
        before, *texts = tokenizer.batch_decode(
            [letter, *([*letter, token] for token in range(len(tokenizer)))], clean_up_tokenization_spaces=False
        )
        return Endings.of((text[len(before) :] for text in texts), self.stop_ids)

    def _find_stop_ids(self) -> frozenset[int]:
        """Every end token that the checkpoint names, and the control token that its template ends a reply with."""
        tokenizer = self.prompter.tokenizer
        found: set[Any] = set()
        for named in (
            self._checkpoint.json("generation_config.json").get("eos_token_id"),
            getattr(self._config, "eos_token_id", None),
            tokenizer.eos_token_id,
        ):
            found.update(named if isinstance(named, list) else [named])
        closing = self.prompter.template.reply_closing().lstrip()
        added = tokenizer.added_tokens_decoder
        found.update(id_ for id_, token in added.items() if token.special and closing.startswith(token.content))
        return frozenset(found - {None})


def _scored(vocabulary: Vocabulary, logits: torch.Tensor, token: int, top: int) -> TokenLogprob:
    logprobs = logits.log_softmax(0).clamp(min=_IMPOSSIBLE)
    best = logprobs.topk(top)
    return vocabulary.logprob(token, float(logprobs[token]), best.indices.tolist(), best.values.tolist())


def _known_family(checkpoint: Checkpoint) -> Family | None:
    """A checkpoint that its family refuses may still run here."""
    try:
        return families.find(checkpoint)
    except LoadError:
        return None
