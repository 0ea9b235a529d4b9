"""Following one reply through its grammar: which tokens may come next, and which must."""

from __future__ import annotations

import copy
import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from vlmchat.core.constraint import Constraint
from vlmchat.core.errors import InputError
from vlmchat.core.events import TokenLogprob
from vlmchat.core.plan import Plan
from vlmchat.core.sampling import Sampling
from vlmchat.core.thinking import CLOSE, TAGS
from vlmchat.structured.alternatives import Alternatives
from vlmchat.structured.brackets import Brackets
from vlmchat.structured.masks import allows, pack, unpack

MAX_DIGITS = 32  # after a JSON number's point; a grammar alone would let 0.333... run to the reply's limit
_FREE_ZEROS = 324  # after "0." these do not count, since they set the value. With more, a float is 0
_FRACTION = re.compile(rb"(?:(?<![0-9])0\.0{0,%d}+|\.)([0-9]*)\Z" % _FREE_ZEROS)
_LONGEST_FRACTION = 400  # characters, which is room for those zeros and digits
MAX_EXPONENT = 299  # so that it stays a finite float
_EXPONENT = re.compile(rb"[0-9][eE][-+]?0*+([0-9]*)\Z")
_IN_A_NUMBER = re.compile(rb'(?:(?:[^"]|"(?:[^"\\]|\\.)*+")*?[ ,:\[])?[-+.0-9eE]*+')  # a line; JSON breaks none
_OPENERS = {*TAGS, *(tag.removesuffix("thought") for tag in TAGS)}
_DIGITS = b"0123456789"


class Vocabulary:
    """A model's tokens as bytes. llguidance's index of them is built when the first constraint needs it."""

    def __init__(
        self,
        size: int,
        spell: Callable[[int], bytes],
        encode: Callable[[str], list[int]],
        controls: Mapping[str, int],
        stop_ids: Collection[int],
    ) -> None:
        """`size` is the width of the logits. `encode` adds nothing to the text, and gives no control tokens."""
        self.size, self.spell, self.stop_ids, self.controls = size, spell, sorted(stop_ids), controls
        self._encode = encode
        self._names = {token: name for name, token in controls.items() if token < size}
        self._written = lru_cache(2**14)(self._write)
        self._building = threading.Lock()
        self._index: LLTokenizer | None = None

    def logprob(self, token: int, logprob: float, ids: Sequence[int], logprobs: Sequence[float]) -> TokenLogprob:
        return TokenLogprob(*self._written(token), logprob, Alternatives(ids, logprobs, self._written))

    def matcher(self, sampling: Sampling, plan: Plan) -> Matcher | None:
        if sampling.constraint is None:
            return None
        with self._building:
            self._index = self._index or self._build()
        return Matcher(self, self._index, sampling.constraint, plan.in_thought, bool(sampling.thinking))

    def _write(self, token: int) -> tuple[str, bytes]:
        utf8 = self.spell(token)
        return self._names.get(token) or utf8.decode(errors="replace"), utf8

    def _build(self) -> LLTokenizer:
        tokens = [self._names[id_].encode() if id_ in self._names else self.spell(id_) for id_ in range(self.size)]
        self.leading_digits = np.array([len(token) - len(token.lstrip(_DIGITS)) for token in tokens])
        self.longest_digits = int(self.leading_digits.max())
        self.brackets = Brackets(tokens, self._names)
        self.letter = tokens.index(b"x") if b"x" in tokens else None  # allowed in any free text
        source = _Source(
            tokens=tokens, special_token_ids=[*self._names], eos_token_id=self.stop_ids[0], encode=self.tokenize
        )
        return LLTokenizer(source, eos_token=self.stop_ids)  # type: ignore[arg-type]

    def tokenize(self, text: str) -> list[int]:
        """Forced text is cut as the model would cut it, unless the tokenizer would change it, as NFC does."""
        ids = self._encode(text)
        if b"".join(map(self.spell, ids)) == text.encode():
            return ids
        assert self._index is not None
        return self._index.greedy_tokenize(text)


class _Source(SimpleNamespace):
    """A tokenizer as llguidance reads one."""

    is_tokenizer_wrapper, bos_token_id = True, None

    def __call__(self, text: str) -> list[int]:
        return self.encode(text)


class Matcher:
    """The next tokens are those in `forced`, which the caller takes out. After them, one that `mask` allows.

    llguidance leaves the end of forced text to the model wherever a longer token could span it, so that the model
    is not pushed off its own way of cutting text. A stop token is allowed only once the grammar is complete.
    The grammar applies to the answer. A thought before it is free, but cannot end the reply.
    """

    mask: np.ndarray

    def __init__(
        self, vocabulary: Vocabulary, index: LLTokenizer, constraint: Constraint, in_thought: bool, may_think: bool
    ) -> None:
        self._vocabulary, self._has_json = vocabulary, constraint.schema is not None or constraint.calls
        limits = LLParserLimits(verbose_errors=False)
        self._parser = LLMatcher(index, constraint.grammar, log_level=0, limits=limits)
        self._text = bytearray()
        self.forced: deque[int] = deque()
        self._thought: bytes | None = None  # its last bytes, while the model thinks
        self._openers: list[int] = []
        if in_thought:
            self._think()
            return
        self._look_ahead()
        if may_think and not self.forced:
            self._openers = [token for name, token in vocabulary.controls.items() if name in _OPENERS]
            self.mask = self.mask | pack(np.isin(np.arange(vocabulary.size), self._openers))

    def advance(self, token: int) -> None:
        """Take a token that was drawn under `mask`."""
        openers, self._openers = self._openers, []
        if token in openers:
            self._think()
        elif self._thought is None:
            self._consume([token])
            self._look_ahead()
        else:
            self._thought = self._thought[-32:] + self._vocabulary.spell(token)
            if any(closer.encode() in self._thought for closer in TAGS.values()):
                self.forced += self._vocabulary.tokenize("\n\n") if self._thought.endswith(CLOSE.encode()) else []
                self._thought = None
                self._look_ahead()

    def fork(self) -> Matcher:
        """A copy that can go on by itself."""
        fork = copy.copy(self)
        fork._parser, fork._text, fork.forced = self._parser.deep_copy(), self._text.copy(), self.forced.copy()
        return fork

    def try_advance(self, token: int) -> bool:
        """Take a token that is only a guess. False if the reply could not go on after it."""
        if token in self._vocabulary.stop_ids or not allows(self.mask, token):
            return False
        try:
            self.advance(token)
        except InputError:
            return False
        return True

    def _think(self) -> None:
        self._thought = b""
        self.mask = pack(np.isin(np.arange(self._vocabulary.size), self._vocabulary.stop_ids, invert=True))

    def _consume(self, tokens: list[int]) -> None:
        self._parser.consume_tokens(tokens)
        self._text += b"".join(map(self._vocabulary.spell, tokens))

    def _look_ahead(self) -> None:
        if forced := self._parser.compute_ff_tokens():
            self._consume(forced)
            self.forced += forced
        words = -(-self._vocabulary.size // 32)
        self.mask = np.frombuffer(self._parser.compute_bitmask(), np.int32, words)
        if self._parser.is_error():
            cause = self._parser.get_error().splitlines()[0][:200]
            raise InputError(f"The schema could not be followed ({cause}). Make it simpler.")
        letter = self._vocabulary.letter
        if self._has_json and (letter is None or not allows(self.mask, letter)):
            self._end_long_number()
            self._close_dead_ends()

    def _close_dead_ends(self) -> None:
        if dead_ends := self._vocabulary.brackets.dead_ends(self._parser, self.mask):
            allowed = unpack(self.mask, self._vocabulary.size)
            allowed[dead_ends] = False
            self.mask = pack(allowed)

    def _end_long_number(self) -> None:
        """A whole number's digits run on, since cutting them would change its value."""
        tail = bytes(self._text[-_LONGEST_FRACTION:])
        if fraction := _FRACTION.search(tail):
            room = MAX_DIGITS - len(fraction[1])
        elif exponent := _EXPONENT.search(tail):
            room = sum(int(exponent[1] + b"9" * more) <= MAX_EXPONENT for more in (1, 2, 3))
        else:
            return
        if room < self._vocabulary.longest_digits and _IN_A_NUMBER.fullmatch(self._text, self._text.rfind(b"\n") + 1):
            mask = self.mask & pack(self._vocabulary.leading_digits <= max(room, 0))
            self.mask = mask if mask.any() else self.mask
