"""Cuts texts into a model's tokens, and remembers where in the text each came from."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from typing import Any

from xaibench.core.data import Sample, Text
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.modalities.text.words import word_spans

Span = tuple[int, int]
MOST_CHARACTERS = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")
COMMON_WORDS = 3000
STAND_INS = ("mask", "unk", "pad", "eos")  # for a removed token, the first that the tokenizer has


def text_of(sample: Sample) -> Text:
    if not isinstance(sample.data, Text):
        raise InputError(f"the model reads texts, but the sample {sample.id} is no xaibench.Text")
    return sample.data


def whole_texts(samples: Iterable[Sample]) -> list[str]:
    return [text_of(sample).whole for sample in samples]


def flaw(text: Text) -> str | None:
    """Why no model can read it."""
    if not text.whole.strip():
        return "the text is empty"
    if len(text.whole) > MOST_CHARACTERS:
        return f"the text is longer than {MOST_CHARACTERS:,} characters"
    return "the text holds half of an emoji or other character" if _SURROGATE.search(text.whole) else None


def check_text(text: Text) -> None:
    if reason := flaw(text):
        raise NotApplicable(reason)


@dataclass(frozen=True)
class Tokens:
    text: Text
    ids: list[int]
    types: list[int]  # which of a pair's texts, as the model numbers them
    mask: list[int]  # 0 where the tokenizer itself pads
    spans: list[Span | None]  # in `text.whole`; None for a special token
    truncated: bool

    def features(self, setting: str) -> list[int]:
        """Each token's feature, or -1."""
        if setting not in ("token", "word"):
            raise InputError(unknown("text features", setting, ["token", "word"]))
        owners = self._words if setting == "word" else [span and at for at, span in enumerate(self.spans)]
        numbers: dict[object, int] = {}
        return [-1 if owner is None else numbers.setdefault(owner, len(numbers)) for owner in owners]

    def feature_spans(self, setting: str) -> list[Span]:
        """They do not overlap: of several tokens for one character, the first has it."""
        spans: list[Span] = []
        for feature, span in zip(self.features(setting), self.spans, strict=True):
            if span and feature == len(spans):
                start = max(span[0], spans[-1][1] if spans else 0)
                spans.append((start, max(start, span[1])))
            elif span and span[0] < span[1]:
                start, end = spans[feature]
                spans[feature] = start if start < end else max(start, span[0]), max(end, span[1])
        return spans

    def words(self, setting: str) -> list[str]:
        return [self.text.whole[start:end] for start, end in self.feature_spans(setting)]

    def rewritten(self, setting: str, replacements: Mapping[int, str]) -> Text:
        """What the model read, with other words, or none, in place of these features."""
        spans, start, parts = self.feature_spans(setting), 0, []
        for part in (self.text.text, self.text.pair):
            if part is not None:
                own = {
                    at: (a - start, b - start)
                    for at, (a, b) in enumerate(spans)
                    if 0 <= a - start <= len(part)
                }
                edits = [(own[at], new) for at, new in replacements.items() if at in own]
                if self.truncated:
                    first, last = min(own.values(), default=(0, 0)), max(own.values(), default=(0, 0))
                    edits += [((0, first[0]), ""), ((last[1], len(part)), "")]
                parts.append(_edited(part, edits))
                start += len(part) + 1
        return Text(parts[0], parts[1] if parts[1:] else None)

    @cached_property
    def truth(self) -> list[float] | None:
        """The rationale per token, without the punctuation that clings to a marked word."""
        if self.text.rationale is None:
            return None
        whole, chunks, ends = self.text.whole, self.text.whole.split(), [0]
        for chunk in chunks:
            ends.append(whole.index(chunk, ends[-1]) + len(chunk))

        def mark(start: int, end: int) -> float:
            chunk = min(bisect_right(ends, start), len(chunks)) - 1
            clings = any(map(str.isalnum, chunks[chunk])) and not any(map(str.isalnum, whole[start:end]))
            return 0.0 if clings or not self.text.rationale else self.text.rationale[chunk]

        return [mark(*span) if span else 0.0 for span in self.spans]

    @cached_property
    def _words(self) -> list[int | None]:
        """Each token's word. A token of spaces goes with the word after it."""
        read = max(span[1] for span in self.spans if span)
        ends = [end for _, end in word_spans(self.text.whole[:read])]
        return [span and min(bisect_right(ends, span[0]), len(ends) - 1) for span in self.spans]


def _edited(text: str, edits: list[tuple[Span, str]]) -> str:
    for (start, end), new in sorted(edits, reverse=True):
        before, after = text[:start], text[end:]
        if new:  # it must not fuse with its neighbours
            new = " " * bool(before[-1:].strip()) + new + " " * after[:1].isalnum()
        elif not after[:1].strip():
            before = before.removesuffix(" ")
        text = before + new + after
    return text.strip()


class Tokenizer:
    """A private copy of a Hugging Face tokenizer, under which "[SEP]" in a user's text stays text."""

    def __init__(self, given: Any, limit: int) -> None:
        import tokenizers

        backend = getattr(given, "backend_tokenizer", given)
        if not isinstance(backend, tokenizers.Tokenizer):
            raise InputError(
                f"the tokenizer must be a fast one from transformers, or a tokenizers.Tokenizer, "
                f"not a {type(given).__name__}"
            )
        side = getattr(given, "truncation_side", (backend.truncation or {}).get("direction", "right"))
        saved = backend.to_str()
        # It is hashed, and a tokenizer that cuts on the right must stay comparable with stored results.
        self.definition, self.limit = saved + "keeps the end" * (side == "left"), limit
        self.gives_types = "token_type_ids" in getattr(given, "model_input_names", ["token_type_ids"])
        self._backend = tokenizers.Tokenizer.from_str(saved)
        # Transformers sets padding per call. A bare tokenizer's fixed length is what its model knows.
        if given is not backend or not (backend.padding or {}).get("length"):
            self._backend.no_padding()
        self._backend.encode_special_tokens = True
        if limit <= self._backend.num_special_tokens_to_add(True) + 1:
            raise InputError(f"max_tokens: {limit} leaves no room for words beside the special tokens")
        self._backend.enable_truncation(limit, direction=side)
        self.size = backend.get_vocab_size()
        self._control = {at for at, token in backend.get_added_tokens_decoder().items() if token.special}
        if self.size <= len(self._control) + 1:  # what transformers makes of a folder without its files
            raise InputError(
                "the tokenizer knows no words; save it into the model's folder with tokenizer.save_pretrained"
            )
        self.special: dict[str, int] = {}
        for name in STAND_INS:
            stated = (getattr(owner, f"{name}_token", None) for owner in (given, backend.model))
            spellings = filter(None, (*stated, f"[{name.upper()}]", f"<{name}>", f"<{name.upper()}>"))
            if ids := [at for at in map(backend.token_to_id, spellings) if at is not None]:
                self.special[name] = ids[0]

    def __call__(self, text: Text) -> Tokens:
        check_text(text)
        encoding = self._backend.encode(text.text, text.pair)
        shifts, whole = (0, len(text.text) + 1), text.whole

        def span(start: int, end: int) -> Span:
            return end - len(whole[start:end].lstrip()), end

        pairs = zip(encoding.sequence_ids, encoding.offsets, strict=True)
        spans = [None if part is None else span(a + shifts[part], b + shifts[part]) for part, (a, b) in pairs]
        if not any(spans):
            raise NotApplicable("the tokenizer finds nothing in the text")
        # Some vocabularies hold "<s>" as an ordinary piece too, under the special token's id.
        typed = (span and at in self._control for at, span in zip(encoding.ids, spans, strict=True))
        ids = [
            self.special.get("unk", at) if wrong else at
            for at, wrong in zip(encoding.ids, typed, strict=True)
        ]
        return Tokens(
            text, ids, encoding.type_ids, encoding.attention_mask, spans, bool(encoding.overflowing)
        )

    def ids(self, word: str) -> list[int]:
        """Inside a sentence, and without special tokens."""
        encoding = self._backend.encode(f" {word}", add_special_tokens=False)
        return list(compress(encoding.ids, encoding.attention_mask))

    def word(self, token: int) -> str:
        return self._backend.decode([token]).strip()

    @cached_property
    def common_words(self) -> dict[int, str]:
        """The first lower-case words that are one token each; vocabularies list frequent words first."""
        decoded = ((at, self.word(at)) for at in range(self._backend.get_vocab_size()))
        plain = ((at, word) for at, word in decoded if word.isalpha() and word == word.lower())
        whole = ((at, word) for at, word in plain if len(word) > 1 and self.ids(word) == [at])
        return dict(islice(whole, COMMON_WORDS))
