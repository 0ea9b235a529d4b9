"""The three published tokenizer formats, each reduced to plain text in and bytes out."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

_SPACE = "\u2581"  # how sentencepiece writes one
# A protobuf field that, appended to a model, sets normalizer_spec.add_dummy_prefix to false. Not every
# sentencepiece release has a method for that.
_NO_LEADING_SPACE = b"\x1a\x02\x18\x00"
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level vocabularies spell a byte as itself if that is printable, and otherwise as a letter from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_AS_LATIN_1 = dict.fromkeys(range(256)) | {ord(letter): byte for letter, byte in BYTE_OF.items()}
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class Added:
    """A token that is matched whole and is not made of merges."""

    text: str
    rstrip: bool = False  # swallows the white space after it


@dataclass(frozen=True)
class Codec:
    encode: Callable[[str], list[int]]  # adds nothing: no BOS and no leading space
    spell: Callable[[int], bytes]  # b"" for an id that has no text
    bos: int | None = None  # what the original puts before every prompt
    leading_space: bool = False  # the original puts a space before each run of text
    added: Mapping[int, Added] = field(default_factory=dict)


def from_sentencepiece(path: Path, config: Mapping[str, Any]) -> Codec:
    import sentencepiece

    sentencepiece.set_min_log_level(2)  # it warns of a harmless null piece in one published model
    stored = path.read_bytes()
    model = sentencepiece.SentencePieceProcessor(model_proto=stored)
    if spaced := model.encode("a", out_type=str)[0].startswith(_SPACE):
        model = sentencepiece.SentencePieceProcessor(model_proto=stored + _NO_LEADING_SPACE)
    size = model.get_piece_size()

    def spell(token: int) -> bytes:
        silent = token >= size or model.is_control(token) or model.is_unknown(token)
        return b"" if silent else piece_bytes(model.id_to_piece(token))

    bos = model.bos_id() if config.get("add_bos_token", True) and model.bos_id() >= 0 else None
    return Codec(model.encode, spell, bos, spaced and config.get("legacy") is not False)


def from_tokenizer_json(path: Path, config: Mapping[str, Any]) -> Codec:
    whole = tokenizers.Tokenizer.from_buffer(path.read_bytes())
    whole.no_padding()
    return from_tokenizer(whole, config)


def from_tokenizer(whole: tokenizers.Tokenizer, config: Mapping[str, Any]) -> Codec:
    added = {token: Added(entry.content, entry.rstrip) for token, entry in whole.get_added_tokens_decoder().items()}
    wrapped = whole.encode("a")
    bos = wrapped.ids[0] if wrapped.special_tokens_mask[0] else None
    plain = tokenizers.Tokenizer(whole.model)  # the same merges, without the added tokens
    steps = [json.loads(step.__getstate__()) for step in (whole.normalizer, whole.pre_tokenizer) if step is not None]
    if '"ByteLevel"' in json.dumps(steps):
        plain.normalizer, plain.pre_tokenizer = whole.normalizer, _gpt2_words(config) or whole.pre_tokenizer
        return Codec(_encoder(plain), _byte_level_speller(plain), bos, added=added)
    plain.normalizer = normalizers.Replace(" ", _SPACE)
    spaced = bool(re.search('"Prepend"|"prepend_scheme": "always"', json.dumps(steps)))
    return Codec(_encoder(plain), lambda token: piece_bytes(plain.id_to_token(token) or ""), bos, spaced, added)


def from_merges(vocabulary: Path, merges: Path, config: Mapping[str, Any]) -> Codec:
    """These two files do not say how text is cut into words; the tokenizer's class does."""
    plain = tokenizers.Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
    if words := _gpt2_words(config):
        plain.pre_tokenizer = words
    else:
        plain.normalizer = normalizers.NFC()
        words = pre_tokenizers.Split(tokenizers.Regex(config.get("pretokenize_regex") or _QWEN_WORDS), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        plain.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    return Codec(_encoder(plain), _byte_level_speller(plain))


def _gpt2_words(config: Mapping[str, Any]) -> pre_tokenizers.PreTokenizer | None:
    """transformers cuts words GPT-2's way for that class, whatever tokenizer.json says, and the ids must be its ids."""
    gpt2 = str(config.get("tokenizer_class")).startswith("GPT2")
    return pre_tokenizers.ByteLevel(add_prefix_space=False) if gpt2 else None


def _encoder(plain: tokenizers.Tokenizer) -> Callable[[str], list[int]]:
    return lambda text: plain.encode(text, add_special_tokens=False).ids


def _byte_level_speller(plain: tokenizers.Tokenizer) -> Callable[[int], bytes]:
    return lambda token: (plain.id_to_token(token) or "").translate(_AS_LATIN_1).encode("latin-1", "ignore")


def piece_bytes(piece: str) -> bytes:
    """What a piece of a sentencepiece vocabulary spells."""
    byte = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace(_SPACE, " ").encode()
