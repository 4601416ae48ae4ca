"""Reads word vectors in fastText's text format."""

from collections.abc import Container
from pathlib import Path

import torch
from torch import Tensor

from xaibench.errors import InputError
from xaibench.modalities.records import open_utf8


def read_vectors(path: Path, wanted: Container[str]) -> dict[str, Tensor]:
    """The wanted words' vectors, by lower-case word. GloVe's files, which lack the first line, work too."""
    vectors: dict[str, Tensor] = {}
    number = 0
    try:
        with open_utf8(path) as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(None, 1) or [""]
                is_header = number == 1 and len(line.split()) == 2 and word.isdecimal()
                if (
                    rest
                    and not is_header
                    and word.lower() in wanted
                    and (word.islower() or word.lower() not in vectors)
                ):
                    vector = torch.tensor([float(value) for value in rest[0].split()])
                    width = len(next(iter(vectors.values()), vector))
                    if len(vector) != width or not vector.isfinite().all():
                        raise ValueError(f"expected {width} finite numbers after {word!r}")
                    vectors[word.lower()] = vector
    except (OSError, EOFError, ValueError) as error:
        raise InputError(
            f"{path}:{number}: cannot read it as word vectors in text format ({error})"
        ) from error
    if not vectors:
        raise InputError(f"{path} has a vector for no word of the training texts")
    return vectors
