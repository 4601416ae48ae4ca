"""Finds out, from one text, whether a model takes our embeddings and our padding as we assume."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from xaibench.errors import InputError, describe
from xaibench.modalities.text.modality import Texts
from xaibench.modalities.text.tokens import Tokens

PADDING = 5


def check_reading(texts: Texts, tokens: Tokens) -> None:
    """Refuse a model that reads its words from anywhere but our embeddings."""
    module, pairs = texts.module, list(zip(tokens.ids, tokens.spans, strict=True))
    words = reversed([at for at, span in pairs if span])
    backwards = replace(tokens, ids=[next(words) if span else at for at, span in pairs])
    own, other = (texts.context([text], len(pairs)) for text in (tokens, backwards))
    x = texts.embed(own["input_ids"])
    try:
        module.recognise(x, own)
        plain, crossed = module(x, own), module(x, other)
        outputs = texts.feed(module.model, x, own), texts.feed.on_ids(module.model, own)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the model fails on token ids [samples, tokens] ({describe(error)}); the further arguments "
            "that it can have are attention_mask, lengths and token_type_ids"
        ) from error
    if not plain.isfinite().all():
        raise InputError("the model's output is not finite; if it was trained here, lower its learning_rate")
    if not (_close(crossed, plain) and _close(*(tree_leaves(output)[0] for output in outputs))):
        raise InputError(
            f"the model reads its token ids beyond one embedding table, {texts.feed.tables[0]!r}, so words "
            "cannot be removed; if that is the wrong table, give it a method get_input_embeddings"
        )


def ignores_padding(texts: Texts, tokens: Tokens) -> bool:
    """Whatever the padding's embeddings are, and whatever the order of the lengths in a batch."""
    length = len(tokens.ids)
    if not all(tokens.mask):  # the tokenizer pads to a fixed length already
        return False
    longer = replace(
        tokens, ids=tokens.ids[:2] + tokens.ids[1:], mask=[*tokens.mask, 1], types=[*tokens.types, 0]
    )
    own, padded = texts.context([tokens], length), texts.context([tokens, longer], length + PADDING)
    x = texts.embed(padded["input_ids"])
    x[0, length:] = (
        10 * x.std() * torch.randn(x[0, length:].shape, generator=torch.Generator().manual_seed(0)).to(x)
    )
    try:
        return _close(texts.module(x, padded)[:1], texts.module(texts.embed(own["input_ids"]), own))
    except (RuntimeError, ValueError, IndexError):
        return False


def _close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).norm() <= 1e-4 * expected.norm() + 1e-6)
