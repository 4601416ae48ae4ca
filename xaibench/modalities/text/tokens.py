"""Cuts texts into a model's tokens, and remembers where in the text each came from."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from xaibench.core.data import Sample, Text
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.modalities.text.words import word_spans

Span = tuple[int, int]
MOST_CHARACTERS = 1_000_000
COMMON_WORDS = 3000
STAND_INS = ("mask", "unk", "pad", "eos")  # for a removed token, the first that the tokenizer has


def text_of(sample: Sample) -> Text:
    if not isinstance(sample.data, Text):
        raise InputError(f"the model reads texts, but the sample {sample.id} is no xaibench.Text")
    return sample.data


def whole_texts(samples: Iterable[Sample]) -> list[str]:
    return [text_of(sample).whole for sample in samples]


def check_text(text: Text) -> None:
    if not text.whole.strip():
        raise NotApplicable("the text is empty")
    if len(text.whole) > MOST_CHARACTERS:
        raise NotApplicable(f"the text is longer than {MOST_CHARACTERS:,} characters")


@dataclass(frozen=True)
class Tokens:
    text: Text
    ids: list[int]
    types: list[int]  # which of a pair's texts, as the model numbers them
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
            elif span:
                start, end = spans[feature]
                spans[feature] = start if start < end else max(start, span[0]), max(end, span[1])
        return spans

    def words(self, setting: str) -> list[str]:
        return [self.text.whole[start:end] for start, end in self.feature_spans(setting)]

    def rewritten(self, setting: str, replacements: Mapping[int, str]) -> str:
        """The text with other words, or none, in place of these features."""
        whole, spans = self.text.whole, self.feature_spans(setting)
        for feature in sorted(replacements, reverse=True):
            before, new, after = whole[: spans[feature][0]], replacements[feature], whole[spans[feature][1] :]
            # A new word must not fuse with its neighbours, and a gap needs one space at most.
            gaps = [
                " " * (bool(new) and before[-1:].strip() != ""),
                " " * (bool(new) and after[:1].isalnum()),
            ]
            whole = (
                (before if new or after[:1].strip() else before.removesuffix(" ")) + new.join(gaps) + after
            )
        return whole.strip()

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
        self.definition, self.limit = backend.to_str(), limit
        self.gives_types = "token_type_ids" in getattr(given, "model_input_names", ["token_type_ids"])
        self._backend = tokenizers.Tokenizer.from_str(self.definition)
        self._backend.no_padding()
        self._backend.encode_special_tokens = True
        if limit <= self._backend.num_special_tokens_to_add(True) + 1:
            raise InputError(f"max_tokens: {limit} leaves no room for words beside the special tokens")
        self._backend.enable_truncation(limit)
        spellings = {
            name: [getattr(given, f"{name}_token", None), f"[{name.upper()}]", f"<{name}>"]
            for name in STAND_INS
        }
        found = {
            name: [backend.token_to_id(word) for word in words if word] for name, words in spellings.items()
        }
        self.special = {name: at for name, ids in found.items() for at in reversed(ids) if at is not None}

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
        return Tokens(text, encoding.ids, encoding.type_ids, spans, bool(encoding.overflowing))

    def ids(self, word: str) -> list[int]:
        """Inside a sentence, and without special tokens."""
        return self._backend.encode(f" {word}", add_special_tokens=False).ids

    def word(self, token: int) -> str:
        return self._backend.decode([token]).strip()

    @cached_property
    def common_words(self) -> dict[int, str]:
        """The first lower-case words that are one token each; vocabularies list frequent words first."""
        decoded = ((at, self.word(at)) for at in range(self._backend.get_vocab_size()))
        plain = ((at, word) for at, word in decoded if word.isalpha() and word == word.lower())
        whole = ((at, word) for at, word in plain if len(word) > 1 and self.ids(word) == [at])
        return dict(islice(whole, COMMON_WORDS))
