"""What a word is, in any script and whatever the model's tokenizer."""

from functools import cache
from typing import Any

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\p{{L}}\p{{N}}\p{{M}}&&[^{_UNSPACED}]]+"
# Letters with inner apostrophes; else one visible character, as for emoji and scripts without spaces.
WORD = rf"{_LETTERS}(?:['\u2019]{_LETTERS})*|(?=\S)\X"


@cache
def splitter() -> Any:
    from tokenizers import Regex, pre_tokenizers

    return pre_tokenizers.Split(Regex(WORD), "removed", invert=True)


def word_spans(text: str) -> list[tuple[int, int]]:
    return [span for _, span in splitter().pre_tokenize_str(text)]


def words(text: str) -> list[str]:
    """In lower case."""
    return [word for word, _ in splitter().pre_tokenize_str(text.lower())]
