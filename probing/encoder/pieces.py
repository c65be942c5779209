"""Running text into subword pieces, with the characters that each piece covers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer, models

_TEXTS_AT_ONCE = 1024  # the tokenizer's own records are many times the size of ours
_SPACE_MARKER = "\u2581"  # SentencePiece's
_NONCHARACTER = "\U0010ffff"  # Unicode reserves it for a program's internal use


@dataclass(frozen=True, slots=True)
class Pieces:
    """A text's pieces, without the special tokens around them."""

    ids: Int[np.ndarray, " pieces"]
    starts: Int[np.ndarray, " pieces"]
    ends: Int[np.ndarray, " pieces"]
    blank: Bool[np.ndarray, " pieces"]
    """Only white space, or only the marker of a word's start."""


@dataclass(frozen=True)
class Frame:
    """The special tokens that a model expects around a text."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    pad: int
    types: tuple[int, ...] | None
    """Token types of `before`, any one piece, and `after`; None where the model is given none."""

    def __len__(self) -> int:
        return len(self.before) + len(self.after)


class Splitter:
    """A tokenizer that neither truncates nor pads, and reads `[SEP]` in a text as text."""

    def __init__(self, tokenizer: Any) -> None:
        self._backend: Tokenizer = _unrestricted(tokenizer.backend_tokenizer)
        self._blank: dict[int, bool] = {}
        self.frame = _frame(tokenizer)
        self.unknown: int | None = tokenizer.unk_token_id
        stand_ins = (self.unknown, tokenizer.mask_token_id, tokenizer.eos_token_id, self.frame.pad)
        self.stand_in: int = next(each for each in stand_ins if each is not None)

    def split(self, texts: Sequence[str]) -> Iterator[Pieces]:
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            chunk = list(texts[first : first + _TEXTS_AT_ONCE])
            self._hide_special_tokens_from(chunk)
            for encoding in self._backend.encode_batch(chunk, add_special_tokens=False):
                starts, ends = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2).T
                blank = np.array([self._is_blank(each) for each in encoding.ids], dtype=bool)
                yield Pieces(np.array(encoding.ids, dtype=np.int64), starts, ends, blank)

    def dropped(self, forms: Iterable[str]) -> set[str]:
        """The forms of which the tokenizer keeps nothing."""
        distinct = list(set(forms))
        split = zip(distinct, self.split(distinct), strict=True)
        return {form for form, pieces in split if pieces.blank.all()}

    def _is_blank(self, piece: int) -> bool:
        if piece not in self._blank:
            text = self._backend.decode([piece], skip_special_tokens=False)
            self._blank[piece] = not text.replace(_SPACE_MARKER, "").strip()
        return self._blank[piece]

    def _hide_special_tokens_from(self, texts: list[str]) -> None:
        """A Unigram vocabulary (XLM-R, T5) lists `</s>` as a piece like any other. Rename it."""
        if not isinstance(self._backend.model, models.Unigram):
            return
        added = self._backend.get_added_tokens_decoder().values()
        special = {token.content for token in added if token.special}
        text = "\n".join(texts)
        if self._backend.normalizer is not None:
            text = self._backend.normalizer.normalize_str(text)
        if not any(token in text for token in special):
            return
        state = json.loads(self._backend.to_str())
        for entry in state["model"]["vocab"]:
            entry[0] += _NONCHARACTER if entry[0] in special else ""
        for token in state["added_tokens"]:
            token["content"] += _NONCHARACTER if token["special"] else ""
        self._backend = _unrestricted(Tokenizer.from_str(json.dumps(state)))


def _unrestricted(backend: Tokenizer) -> Tokenizer:
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = True
    return backend


def _frame(tokenizer: Any) -> Frame:
    sample = tokenizer.backend_tokenizer.encode("a", add_special_tokens=True)
    inside = [place for place, sequence in enumerate(sample.sequence_ids) if sequence is not None]
    first, stop = inside[0], inside[-1] + 1
    types = (*sample.type_ids[: first + 1], *sample.type_ids[stop:])
    typed = "token_type_ids" in tokenizer.model_input_names and any(types)
    return Frame(
        before=tuple(sample.ids[:first]),
        after=tuple(sample.ids[stop:]),
        pad=tokenizer.pad_token_id or 0,  # it is masked, so any piece will do for GPT-2
        types=types if typed else None,
    )
