"""The tensor work of drafting with an MTP head. Nothing here waits for the device."""

from __future__ import annotations

from collections import abc

import numpy as np
import torch
from torch import Tensor

from vlmchat.engine.cache.kv_cache import Span, pages_for
from vlmchat.engine.cache.sequence import Sequence
from vlmchat.engine.decoding.drafting import DRAFT_ROWS
from vlmchat.engine.decoding.plain import PlainPath

_MOST_UNREAD = 32  # final states that may pile up while drafts come from elsewhere


class MtpRunner:
    def __init__(self, path: PlainPath) -> None:
        """`path` is the decoder's."""
        assert path.mtp is not None
        self.path = path.mtp
        self.cost = path.mtp.decoder.weight_bytes / path.decoder.weight_bytes  # of a pass, as a share of the decoder's

    def note_chunk(self, sequence: Sequence, span: Span, inputs: Tensor, states: Tensor) -> None:
        """Keep a prompt's chunk for `read_chunk`, which can wait until the reply's first token is out."""
        sequence.mtp.chunk = span.start, inputs, states
        for length in span.copies:
            sequence.mtp.at_copies[length] = {length - 1: states[length - 1 - span.start].clone()}

    def read_chunk(self, sequence: Sequence) -> None:
        """An image's slots are given its features, as the decoder's were."""
        cache = sequence.mtp
        if cache.chunk is None:
            return
        (start, inputs, states), cache.chunk = cache.chunk, None
        earlier, last = cache.unread_before(start), start + len(states) - 1
        cache.unread = {last: states[-1].clone()}
        if earlier:
            inputs = torch.cat((self._embed([sequence.key(index + 1) for index in earlier])[:-1], inputs))
            states = torch.cat((torch.stack(list(earlier.values())), states))
        else:
            inputs = inputs[1:]
        if indices := [*earlier, *range(start, last)]:
            self.path.forward(torch.cat((inputs, states[:-1]), 1), [self._add_rows(sequence, indices)])

    def note_rows(self, sequences: list[Sequence], spans: list[Span], states: Tensor) -> None:
        """Keep a decode step's final states."""
        for sequence, span, state in zip(sequences, spans, states.unbind(), strict=True):
            if sequence.mtp.listening:
                sequence.mtp.unread[span.start] = state

    def keep_up(self, sequence: Sequence, most: int = _MOST_UNREAD) -> None:
        """If over `most` states are unread, read those whose next token has reached the host, except the newest."""
        if len(sequence.mtp.unread) <= most:
            return
        known = len(sequence.prompt) + len(sequence.generated)
        if indices := list(sequence.mtp.unread_before(min(sequence.length, known) - 1)):
            states = torch.stack([sequence.mtp.unread.pop(index) for index in indices])
            inputs = self._embed([sequence.key(index + 1) for index in indices])
            self.path.forward(torch.cat((inputs, states), 1), [self._add_rows(sequence, indices)])

    def draft(self, sequences: list[Sequence], count: int) -> Tensor:
        """The `count` likeliest tokens after each sequence's newest, [sequences, count], on the device.

        Each further token is guessed from the head's own state. Its row is overwritten by the next true one.
        """
        logits, states = self._read_newest(sequences)
        tokens = [logits.argmax(1)]
        for ahead in range(count - 1):
            spans = [self._span(each, len(each.mtp.read) + ahead, [each.length + ahead]) for each in sequences]
            logits, states = self.path.forward_with_states(torch.cat((self.path.embed(tokens[-1]), states), 1), spans)
            tokens.append(logits.argmax(1))
        return torch.stack(tokens, 1)

    def _read_newest(self, sequences: list[Sequence]) -> tuple[Tensor, Tensor]:
        """One pass over all that is unread. Gives the logits and the head's state at each sequence's end."""
        if sum(len(each.mtp.unread_before(each.length)) for each in sequences) > DRAFT_ROWS:
            for sequence in sequences:
                self.keep_up(sequence, 1)
        spans, tokens, rows, ends = [], [], [], []
        for sequence in sequences:
            for index, state in sequence.mtp.unread_before(sequence.length).items():
                spans.append(self._add_rows(sequence, [index]))
                tokens.append(sequence.key(index + 1))
                rows.append(state)
            sequence.mtp.unread.clear()
            ends.append(len(rows) - 1)
        logits, states = self.path.forward_with_states(torch.cat((self._embed(tokens), torch.stack(rows)), 1), spans)
        last = self.path.upload(ends) if len(ends) > 1 else slice(-1, None)
        return logits[last], states[last]

    def _embed(self, tokens: list[int]) -> Tensor:
        return self.path.embed(self.path.upload(tokens))

    def _add_rows(self, sequence: Sequence, indices: list[int]) -> Span:
        span = self._span(sequence, len(sequence.mtp.read), indices)
        sequence.mtp.read += indices
        return span

    def _span(self, sequence: Sequence, start: int, indices: abc.Sequence[int]) -> Span:
        """A row has the position of its state's token, and not of the token that it embeds."""
        pages = sequence.mtp.pages
        while len(pages) < pages_for(start + len(indices)):
            pages.append(self.path.new_page())
        return Span(pages, start, sequence.positions_at(np.array(indices)))
