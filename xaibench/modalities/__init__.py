"""Kinds of input: how each is read, segmented and drawn. The import registers data sets and models."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from xaibench.core.batch import Modality
from xaibench.core.data import Classifier, Sample, Text
from xaibench.core.model import Model
from xaibench.core.rows import Row
from xaibench.errors import InputError, unknown
from xaibench.kernels.engine import Precision
from xaibench.modalities.content import is_graph
from xaibench.modalities.encoder import PAIRING, Encoder
from xaibench.modalities.graph.encoder import GraphEncoder
from xaibench.modalities.graph.feed import reads_graphs
from xaibench.modalities.hub import from_hugging_face
from xaibench.modalities.image import Images
from xaibench.modalities.image.encoder import ImageEncoder
from xaibench.modalities.image.models import from_timm, from_torchvision
from xaibench.modalities.joint.encoder import JointEncoder
from xaibench.modalities.table.encoder import TableEncoder
from xaibench.modalities.table.modality import Tables
from xaibench.modalities.text.encoder import TextEncoder

MODALITIES: dict[str, Modality] = {modality.name: modality for modality in (Images(), Tables())}
SOURCES: dict[str, Callable[..., Classifier]] = {
    "timm": from_timm,
    "torchvision": from_torchvision,
    "hf": from_hugging_face,
}


def encoder_for(
    samples: Sequence[Sample],
    reference: Sequence[Sample],
    classifier: Classifier,
    device: torch.device,
    precision: Precision,
    seed: int,
    say: Callable[[str], None],
) -> Encoder:
    """The `reference` samples are the training split, or without one, all."""
    sample, reads_texts = samples[0], classifier.tokenizer is not None
    if isinstance(sample.data, Row) and not reads_texts:
        return TableEncoder(classifier, samples, reference, device, precision)
    if not isinstance(classifier.module, nn.Module):
        raise InputError("an estimator or a function is explained on tables only; others need an nn.Module")
    if isinstance(sample.data, dict):
        return JointEncoder(classifier, sample, device, precision, seed)
    if isinstance(sample.data, Text) and (reads_texts or not reads_graphs(classifier.module)):
        return TextEncoder(classifier, device, precision)
    if reads_texts:
        raise InputError(f"the model reads texts, but the sample {sample.id} is no xaibench.Text. {PAIRING}")
    if isinstance(sample.data, Text) or is_graph(sample.data):
        return GraphEncoder(classifier, samples, device, precision)
    if isinstance(sample.data, Tensor):
        return Encoder(Model(classifier.module, device, precision), modality_for(sample.data.ndim + 1))
    return ImageEncoder(classifier, device, precision, seed, say)


def modality_for(axes: int, name: str | None = None) -> Modality:
    """The named modality; by default images for a batch with 4 axes, and a table for one with 2."""
    name = name or {4: "image", 2: "table"}.get(axes)
    if name is None:
        raise InputError(
            f"the inputs have {axes} axes, but a batch of images has 4 and a table 2; "
            "add the batch axis, or pass modality='table' to make each element a feature"
        )
    if name not in MODALITIES:
        raise InputError(unknown("modality", name, MODALITIES))
    if name == "image" and axes != 4:
        raise InputError(f"a batch of images has 4 axes (samples, channels, height, width), not {axes}")
    return MODALITIES[name]
