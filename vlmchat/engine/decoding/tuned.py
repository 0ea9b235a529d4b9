"""The tuned CUDA path: fused kernels, with every short pass replayed from a graph captured at start-up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vlmchat.core.sampling import Sampling
from vlmchat.engine.cache.kv_cache import Span, pages_for
from vlmchat.engine.decoding.drafting import DRAFT_ROWS, Costs
from vlmchat.engine.decoding.plain import PlainPath
from vlmchat.engine.decoding.sampling import Draw, History
from vlmchat.engine.decoding.tuned_pass import TunedPass
from vlmchat.engine.kernels import attention, delta, int4, pointwise, sampler
from vlmchat.engine.kernels.card import Card
from vlmchat.engine.layers.decoder import Decoder
from vlmchat.models.memory import GPU_CHUNK

_DECODE_ROWS = (1, 2, 4, 8, 16, 32)
_DRAFT_ROWS = (4, 8)
_EXTEND_ROWS = (8, 16, 32, int4.MAX_ROWS)
_ROW_COST = 0.025
_HOST_MS = 0.35  # the weight of reading a token and queuing the next pass; less helps tables but slows prose
_PER_ROW = 6  # numbers that describe a row: its length, four positions, and a spare that keeps them aligned
_Array = TypeVar("_Array", np.ndarray, Tensor)
_Capture = tuple[Any, torch.cuda.Stream]  # the graphs' memory pool, and the stream that they are captured on


@dataclass(frozen=True)
class _Shape:
    rows: int
    sequences: int  # 1, or as many as rows
    every_row: bool  # has logits, and not only the last


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    hidden: Tensor
    description: Tensor
    logits: Tensor
    states: Tensor


class TunedPath(PlainPath):
    def __init__(self, decoder: Decoder, context: int, slots: int, capture: _Capture | None = None) -> None:
        """An MTP head's path is given its decoder's `capture`, so that their graphs share working memory."""
        super().__init__(decoder)
        self.card = Card.of(self.device)
        self._anchor = torch.zeros(16, dtype=self.dtype, device=self.device)
        self._table_width = pages_for(max(context, 512)) + 1
        self._shapes = [_Shape(rows, rows, True) for rows in _DECODE_ROWS if rows < 2 * slots]
        self._shapes += [_Shape(rows, 1, True) for rows in _DRAFT_ROWS if rows < 2 * slots]
        self._shapes += [_Shape(rows, 1, False) for rows in _EXTEND_ROWS]
        self.graphs: dict[_Shape, _Graph] = {}
        if self.device.type == "cuda":
            capture = capture or (torch.cuda.graph_pool_handle(), torch.cuda.Stream())
            self._warm_up(min(context, GPU_CHUNK), *capture)
            self.costs = Costs(_ROW_COST + decoder.layers[-1].down.ROW_COST, min(_HOST_MS / self._step_ms(), 1))
        if decoder.mtp:
            self.mtp = TunedPath(decoder.mtp, context, DRAFT_ROWS, capture)

    def embed(self, ids: Tensor) -> Tensor:
        return pointwise.embed(ids, self.decoder.embedding)

    def sample(self, logits: Tensor, draws: Sequence[Draw], history: History) -> Tensor:
        if max(draw.candidates(logits.shape[1]) for draw in draws) > sampler.MAX_CANDIDATES:
            return super().sample(logits, draws, history)
        return sampler.sample(logits, draws, self._numbers(draws), self._masks(draws), history)

    def _forward(
        self, hidden: Tensor, spans: Sequence[Span], deep: Sequence[Tensor], every_state: bool
    ) -> tuple[Tensor, Tensor]:
        """A graph's results are overwritten by the next pass, so those that were asked for are copied."""
        rows, shape = len(hidden), self._shape_for(len(hidden), spans)
        description = self._describe(spans, shape)
        if shape in self.graphs and not deep:
            graph = self.graphs[shape]
            graph.description.copy_(description.pin_memory(), non_blocking=True)
            graph.hidden[:rows] = hidden
            graph.graph.replay()
            return graph.logits[: len(spans)].clone(), graph.states[:rows].clone() if every_state else graph.states
        if shape.rows > rows:
            hidden, *deep = (functional.pad(x, (0, 0, 0, shape.rows - rows)) for x in (hidden, *deep))
        logits, states = self._run(hidden, self.upload(description), shape, every_state, deep)
        return logits[: len(spans)], states[:rows]

    def _shape_for(self, rows: int, spans: Sequence[Span]) -> _Shape:
        """Drafted rows of one sequence share a page table, so that its keys and values are read once."""
        every_row, alone = rows == len(spans), all(span.pages is spans[0].pages for span in spans)
        fitting = [shape for shape in self._shapes if shape.rows >= rows and shape.every_row == every_row]
        shared = [shape for shape in fitting if shape.sequences == 1] if alone else []
        apart = [shape for shape in fitting if shape.sequences == shape.rows]
        return next(iter(shared + apart), _Shape(rows, rows if every_row else 1, every_row))

    def _describe(self, spans: Sequence[Span], shape: _Shape) -> Tensor:
        """All that a pass needs besides its input, in one upload: lengths, positions, the last row, the tables."""
        values = np.zeros(self._size(shape), dtype=np.int64)
        lengths, positions, last, table = self._fields(values, shape)
        row, anchor = 0, self._anchor.data_ptr()
        for span in spans:
            rows = slice(row, row := row + len(span.positions))
            lengths[rows], positions[rows] = np.arange(span.start, span.end) + 1, span.positions
        for span, pages in zip(spans[-shape.sequences :], table, strict=False):
            used = span.pages[: pages_for(span.end)]
            pages[: len(used)] = [(page.data_ptr() - anchor) // (16 * self.dtype.itemsize) for page in used]
        last[0] = row - 1
        if self.decoder.spec.delta:
            self._describe_runs(spans, self._runs(values, shape))
        return torch.from_numpy(values)

    def _describe_runs(self, spans: Sequence[Span], runs: np.ndarray) -> None:
        def distance(state: Tensor) -> int:
            return (state.data_ptr() - self._anchor.data_ptr()) // (16 * state.itemsize)

        first, row, state = 0, 0, None
        for span in spans:
            assert span.state is not None
            if span.state is not state:
                first, state = row, span.state
                runs[first, 1] = distance(state)
            for length, copy in span.copies.items():
                runs[row + length - span.start - 1, 2] = distance(copy)
            row += len(span.positions)
            runs[first, 0] = row - first

    def _size(self, shape: _Shape) -> int:
        """Recurrent layers add their table at the end, at an even offset."""
        paged = shape.rows * _PER_ROW + 2 + shape.sequences * self._table_width
        return paged + paged % 2 + 3 * shape.rows if self.decoder.spec.delta else paged

    def _runs(self, values: _Array, shape: _Shape) -> _Array:
        return values[-3 * shape.rows :].reshape(shape.rows, 3)

    def _fields(self, values: _Array, shape: _Shape) -> tuple[_Array, _Array, _Array, _Array]:
        """The kernels' two fields start at even offsets, since Triton compiles anew for each alignment."""
        rows, table = shape.rows, shape.rows * _PER_ROW + 2
        positions = values[rows : 5 * rows].reshape(rows, 4)
        pages = values[table : table + shape.sequences * self._table_width].reshape(shape.sequences, -1)
        return values[:rows], positions, values[table - 1 : table], pages

    def _run(
        self, hidden: Tensor, description: Tensor, shape: _Shape, every_state: bool, deep: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        lengths, positions, last, table = self._fields(description, shape)
        runs = delta.Runs(self._anchor.view(torch.float32), self._runs(description, shape), shape.sequences)
        ops = TunedPass(self.decoder, self.card, attention.Paging(self._anchor, table, lengths), runs, positions)
        return self.decoder.forward(hidden, ops, None if shape.every_row else last, deep, every_state)

    def _step_ms(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.graphs[self._shapes[0]].graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    def _warm_up(self, chunk: int, pool: Any, stream: torch.cuda.Stream) -> None:
        """Compile every kernel and capture every graph. Rows of length 0 touch no page."""
        spec, every_state = self.decoder.spec, self.decoder.mtp is not None
        long = (_Shape(rows, 1, False) for rows in (chunk, 2 * int4.MAX_ROWS))  # in 8 bits, and in 16
        for shape in [*long, *reversed(self._shapes)]:
            hidden = self.embed(self.upload([0] * shape.rows)).repeat(1, self.decoder.input_width // spec.hidden)
            description = self.upload(np.zeros(self._size(shape)))
            logits, _ = self._run(hidden, description, shape, every_state)
            if shape in self._shapes:
                graph = torch.cuda.CUDAGraph()
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):
                    graph.capture_begin(pool, capture_error_mode="thread_local")
                    try:
                        captured = self._run(hidden, description, shape, every_state)
                    finally:
                        graph.capture_end()
                graph.replay()
                self.graphs[shape] = _Graph(graph, hidden, description, *captured)
        history = History(1, spec.vocab, self.device)
        masks = None, np.full(-(-spec.vocab // 32), -1, np.int32)
        for options, mask in product((Sampling(), Sampling(temperature=1, repetition_penalty=2)), masks):
            for rows in (logits, logits.clone()):
                self.sample(rows, [Draw(0, options, 0.5, mask)], history)
        torch.cuda.synchronize()
